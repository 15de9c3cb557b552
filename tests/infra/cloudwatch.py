"""Enough of CloudWatch to tell which metrics a query reads, and what an alarm would make of one period."""

import operator
import re
import statistics
from collections import defaultdict

_COMPARISONS = {"LessThanThreshold": operator.lt, "GreaterThanOrEqualToThreshold": operator.ge}
_FUNCTIONS = {"IF": lambda test, yes, no: yes if test else no, "FILL": lambda value, _: value, "MAX": max}
_STATISTICS = {
    "Sum": sum,
    "Minimum": min,
    "SampleCount": len,
    "p90": lambda values: statistics.quantiles(values * 2, n=10)[-1],
}


def extracted(lines):
    """The values in lines of the embedded format, by namespace, name and dimensions."""
    values = defaultdict(list)
    for line in lines:
        for directive in line["_aws"]["CloudWatchMetrics"]:
            for names in directive["Dimensions"]:
                dimensions = frozenset((name, line[name]) for name in names)
                for metric in directive["Metrics"]:
                    values[directive["Namespace"], metric["Name"], dimensions].append(line[metric["Name"]])
    return values


def shape(namespace, name, dimension_names):
    return namespace, name, frozenset(dimension_names)


def read_by_widget(widget):
    shapes = set()
    for *metric, options in widget.get("metrics", ()):
        shapes |= {shape(*metric[:2], metric[2::2])} if metric else _read_by_expression(options["expression"])
    return shapes


def read_by_alarm(alarm):
    shapes = set()
    for query in _queries(alarm):
        if "Expression" in query:
            shapes |= _read_by_expression(query["Expression"])
        else:
            namespace, name, dimensions = _identity(query)
            shapes.add(shape(namespace, name, dict(dimensions)))
    return shapes


def _queries(alarm):
    """An alarm on one plain metric has no list of queries."""
    if "Metrics" in alarm:
        return alarm["Metrics"]
    metric = {name: alarm[name] for name in ("Namespace", "MetricName", "Dimensions")}
    return [{"Id": "only", "ReturnData": True, "MetricStat": {"Metric": metric, "Stat": alarm["Statistic"]}}]


def _read_by_expression(expression):
    if expression.startswith("SEARCH"):
        schema, name = re.search(r'\{(.+)\} MetricName="(\w+)"', expression).groups()
    elif expression.startswith("SELECT"):
        name, schema = re.search(r'(?:SUM|MAX)\("(\w+)"\) FROM SCHEMA\((.+?)\)', expression).groups()
    else:
        return set()
    namespace, *dimensions = re.findall(r"[\w/]+", schema)
    return {shape(namespace, name, dimensions)}


def _identity(query):
    metric = query["MetricStat"]["Metric"]
    dimensions = frozenset((one["Name"], one["Value"]) for one in metric["Dimensions"])
    return metric["Namespace"], metric["MetricName"], dimensions


def breaches(alarm, values):
    queries = {query["Id"]: query for query in _queries(alarm)}
    (returned,) = (query for query in queries.values() if query["ReturnData"])

    def evaluate(query):
        if "MetricStat" in query:
            found = values.get(_identity(query))
            return _STATISTICS[query["MetricStat"]["Stat"]](found) if found else 0
        operands = {name: evaluate(queries[name]) for name in re.findall(r"\b[a-z]\w*", query["Expression"])}
        return eval(query["Expression"], _FUNCTIONS | operands)  # Metric math, this far, is also Python.

    expression = returned.get("Expression", "")
    try:
        results = _selected(expression, values) if expression.startswith("SELECT") else [evaluate(returned)]
    except ZeroDivisionError:  # CloudWatch drops the data point, and no alarm of ours breaches on missing data.
        return False
    return any(_COMPARISONS[alarm["ComparisonOperator"]](result, alarm["Threshold"]) for result in results)


def _selected(expression, values):
    """The value of each series that a Metrics Insights query matches. In an alarm, each of ours stands alone."""
    (wanted,) = _read_by_expression(expression)
    where = re.search(r"""WHERE "(\w+)" = '(.+?)'""", expression).groups()
    statistic = max if expression.startswith("SELECT MAX") else sum
    return [
        statistic(found)
        for (*name, pairs), found in values.items()
        if shape(*name, dict(pairs)) == wanted and where in pairs
    ]
