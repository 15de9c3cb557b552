"""Reads what `cdk synth` wrote, with references filled in as CloudFormation would."""

import copy
import json
import re

ACCOUNT = "111122223333"

NAMES = ["dev", "prod", "everything", "public", "regions"]


class Stage:
    def __init__(self, assembly, name):
        self.name, self.folder = name, assembly / f"assembly-{name}"
        artifacts = json.loads((self.folder / "manifest.json").read_text())["artifacts"].values()
        self.stacks = {
            artifact["displayName"].partition("/")[2]: artifact
            for artifact in artifacts
            if artifact["type"] == "aws:cloudformation:stack"
        }
        self.region = self.stacks["State"]["environment"].rpartition("/")[2]
        self.templates = {part: self.read(stack["properties"]["templateFile"]) for part, stack in self.stacks.items()}
        self.raw = {name: found for one in self.templates.values() for name, found in one.get("Resources", {}).items()}
        outputs = [output for one in self.templates.values() for output in one["Outputs"].values()]
        self.outputs = self.templates["Service"]["Outputs"]
        self._exports = {output["Export"]["Name"]: output["Value"] for output in outputs if "Export" in output}

    def in_region(self, region):
        """For the ARNs of a request that goes to another Region."""
        other = copy.copy(self)
        other.region = region
        return other

    def read(self, file):
        return json.loads((self.folder / file).read_text())

    def all(self, kind):
        """The properties of each resource of a kind, by logical id."""
        found = {name: resource for name, resource in self.raw.items() if resource["Type"] == f"AWS::{kind}"}
        return {name: self._resolve(resource["Properties"]) for name, resource in found.items()}

    def one(self, kind):
        (properties,) = self.all(kind).values()
        return properties

    def function(self, part):
        (found,) = (one for one in self.all("Lambda::Function").values() if one["FunctionName"].endswith(f"-{part}"))
        return found

    def container(self):
        """Its definition, and the folder from which its image is built."""
        (definition,) = self.one("ECS::TaskDefinition")["ContainerDefinitions"]
        digest = definition["Image"]["Fn::Sub"].rpartition(":")[2]
        return definition, self.folder.parent / f"asset.{digest}"

    def statements(self, part):
        role = self.one("ECS::TaskDefinition")["TaskRoleArn"] if part == "container" else self.function(part)["Role"]
        role = role.removesuffix(".Arn")
        policies = [*self.all("IAM::Policy").values(), *self.all("IAM::ManagedPolicy").values()]
        return [one for policy in policies if role in policy["Roles"] for one in policy["PolicyDocument"]["Statement"]]

    def asset(self, location):
        return self.folder.parent / f"asset.{location['S3Key'].removesuffix('.zip')}"

    def layer(self, name):
        (found,) = (one for one in self.all("Lambda::LayerVersion").values() if one["LayerName"].endswith(name))
        return self.asset(found["Content"])

    def arn(self, service, resource, account=ACCOUNT):
        return f"arn:aws:{service}:{self.region}:{account}:{resource}"

    def integration(self, method, path):
        """As API Gateway chooses: the most specific path that matches, and then the method or else ANY."""
        resources, methods = self.all("ApiGateway::Resource"), self.all("ApiGateway::Method").values()

        def template(name):
            return f"{template(resources[name]['ParentId'])}/{resources[name]['PathPart']}" if name in resources else ""

        routes = {(template(one["ResourceId"]) or "/", one["HttpMethod"]): one["Integration"] for one in methods}
        matching = [route for route, _ in routes if re.fullmatch(route.replace("{proxy+}", ".+"), path)]
        best = max(matching, key=lambda route: len(route.replace("{proxy+}", "")))
        return routes.get((best, method)) or routes[best, "ANY"]

    def target(self, method, path):
        return re.search("functions/Functions(Gateway|Admin)", self.integration(method, path)["Uri"])[1].lower()

    def alarms(self):
        prefix = f"cachegate-{self.name}-"
        return {alarm["AlarmName"].removeprefix(prefix): alarm for alarm in self.all("CloudWatch::Alarm").values()}

    def widgets(self):
        body = json.loads(self.one("CloudWatch::Dashboard")["DashboardBody"])
        return {widget["properties"]["title"]: widget["properties"] for widget in body["widgets"]}

    def _resolve(self, value):
        """What only a deployment can know stays as its logical id."""
        known = {"AWS::AccountId": ACCOUNT, "AWS::Region": self.region, "AWS::Partition": "aws"}
        match value:
            case {"Ref": name}:
                return known.get(name) or self.raw.get(name, {}).get("Properties", {}).get("TableName", name)
            case {"Fn::GetAtt": [name, attribute]}:
                table = self.raw[name].get("Properties", {}).get("TableName")
                return self.arn("dynamodb", f"table/{table}") if table else f"{name}.{attribute}"
            case {"Fn::ImportValue": name}:
                return self._resolve(self._exports[name])
            case {"Fn::GetStackOutput": {"StackName": stack, "OutputName": name}}:
                assert stack == self.stacks["Service"]["properties"]["stackName"]
                return self._resolve(self.outputs[name]["Value"])
            case {"Fn::Join": [separator, parts]} if "Fn::Sub" not in json.dumps(parts):
                return separator.join(self._resolve(parts))
            case dict():
                return {key: self._resolve(item) for key, item in value.items()}
            case list():
                return [self._resolve(item) for item in value]
        return value
