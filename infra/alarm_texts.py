"""What each alarm's message says: what is wrong, and the first thing to do. docs/how-to/runbook.md has the rest.

`ENV` is replaced by the environment's name.
"""

_RAISE_BUDGET = (
    "raise the budget with `cachegate teams set NAME --budget USD --env ENV`, and in the teams file if there is one."
)

ABOUT_COST = {
    "low-hit-rate": (
        "Too few prompt tokens are read from the cache.",
        "Rank the causes with `cachegate usage --by cause`.",
    ),
    "negative-savings": (
        "Caching costs more than it saves: entries are written and not read.",
        "Find the workload with `cachegate usage --by workload`.",
    ),
    "prompt-version-collapsed": (
        "Most calls to a prompt version miss. The alarm's contributors name it.",
        "If it is new, have its team roll back with `cachegate prompts promote`.",
    ),
    "unpriced-calls": (
        "Calls are served whose price is unknown, so reports leave their cost out.",
        "Find the model with `cachegate usage --by model`, and give its price in bedrock.models_file.",
    ),
    "failovers": (
        "Calls move to another upstream, and write their prompts again there.",
        "Find the one that fails with `cachegate doctor`, and raise its quota or list it later.",
    ),
    "budget-nearly-spent": (
        "A team has spent 80% of its budget for the month. The alarm's contributors name it.",
        f"Ask the team whether it expected this. If so, {_RAISE_BUDGET}",
    ),
    "degraded-planning": (
        "Calls are planned without memory, so they work but save less.",
        "Check the activity table's throttles and latency, and the gateway's log.",
    ),
}

ABOUT_FAILURES = {
    "budget-spent": (
        "A team has spent its budget for the month, so its calls are refused. The alarm's contributors name it.",
        f"Unless the spending is a fault, {_RAISE_BUDGET}",
    ),
    "outage": ("Most calls fail, however few there are.", "Find the commonest error in the dashboard's failed calls."),
    "errors": ("Calls fail with 5xx.", "Run `cachegate doctor`, and compare the two 5xx lines on the dashboard."),
    "bedrock-denials": (
        "Bedrock refuses the gateway's role, or does not know the model.",
        "Read Bedrock's message with `cachegate doctor --model ID`.",
    ),
    "bedrock-timeouts": (
        "Bedrock does not answer in time.",
        "If it is one team, have it stream. Otherwise check AWS Health and the route to Bedrock.",
    ),
    "bedrock-throttles": (
        "Bedrock throttles calls.",
        "Find who grew with `cachegate usage --by team`, and limit their rate or add an upstream.",
    ),
    "rejected-calls": (
        "Calls get a 4xx from API Gateway's throttle, from WAF, or for their key, budget or body.",
        "Look for them in the dashboard's failed calls, then in WAF's graphs.",
    ),
    "lambda-throttles": (
        "Lambda is out of concurrency, which callers see as 500.",
        "Raise gateway.reserved_concurrency or the account's quota, and until then limit the busiest team's rate.",
    ),
    "lambda-errors": (
        "A function fails to start, times out or runs out of memory.",
        "Read its log, and roll back if it began with a deployment.",
    ),
    "latency": (
        "One call in ten waits long for its first byte.",
        "Graph FirstByteMs by team. If all are slow, check AWS Health.",
    ),
    "container-tasks": (
        "Fewer tasks are healthy than container.min_tasks.",
        "Read the ECS service's events and why its tasks stopped, then the gateway's log.",
    ),
    "container-full": (
        "Tasks refuse calls for lack of room, which callers see as 503.",
        "Raise container.max_tasks or min_tasks, or for large bodies container.memory_mb.",
    ),
    "waf-unlisted": (
        "WAF blocks calls from addresses that are not listed.",
        "If a team's address has changed, add it to waf.allow.",
    ),
    "waf-too-fast": (
        "WAF blocks addresses that call too fast.",
        "If the traffic is wanted, raise waf.calls_per_address.",
    ),
}
