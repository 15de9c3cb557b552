"""A DynamoDB that answers at once, and understands only the requests that the gateway makes.

moto takes so long over an update that, on a busy machine, calls would stop waiting for it and do less work.
"""

import json
import re
import threading
from collections import defaultdict

from cachegate.jsontext import Json
from cachegate.local.emulator.transport import Connection, head


class StubDynamoDb:
    """Both tables are one, and nothing is deleted. It also plays Secrets Manager, which has the same protocol."""

    def __init__(self) -> None:
        self._partitions: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._lock = threading.Lock()

    def answer(self, operation: str, body: bytes) -> Json:
        with self._lock:
            return self._answer(operation, json.loads(body))

    def respond(self, connection: Connection, body: bytes) -> None:
        reply = self.answer(connection.headers["x-amz-target"].partition(".")[2], body)
        text = json.dumps(reply).encode()
        headers = {"Content-Length": len(text), "Server": "Server", "Connection": "keep-alive"}
        opening = head(400 if "__type" in reply else 200, "application/x-amz-json-1.0", headers)
        connection.send(opening + text, last=True)

    def _answer(self, operation: str, request: Json) -> Json:
        names, values = request.get("ExpressionAttributeNames", {}), request.get("ExpressionAttributeValues", {})
        match operation, list(request.get("RequestItems", {}).items()):
            case "BatchGetItem", [(table, wanted)]:
                return {"Responses": {table: list(filter(None, map(self._get, wanted["Keys"])))}}
            case "BatchWriteItem", [(_, puts)]:
                for put in puts:
                    self._put(put["PutRequest"]["Item"])
            case "PutItem", _:
                old = self._get(request["Item"])
                if names and "expires" in old and int(old["expires"]["N"]) <= int(values[":now"]["N"]):
                    old = {}
                expected = {names[name]: values.get(f":{name[1:]}") for name in names.keys() - {"#expires"}}
                needs_expired = request.get("ConditionExpression") == "#expires <= :now"
                if (old and needs_expired) or any(old.get(name) != value for name, value in expected.items()):
                    return {"__type": "ConditionalCheckFailedException"}
                self._put(request["Item"])
            case "UpdateItem", _:
                item = self._get(request["Key"]) | request["Key"]
                if "expires" in item and int(item["expires"]["N"]) <= int(values[":now"]["N"]):
                    return {"__type": "ConditionalCheckFailedException"}
                for name, n in re.findall(r"(#\w+) BETWEEN :low(\d+)", request["ConditionExpression"]):
                    low, found, high = values[f":low{n}"], item.get(names[name], {"N": 0}), values[f":high{n}"]
                    if not int(low["N"]) <= int(found["N"]) <= int(high["N"]):
                        return {"__type": "ConditionalCheckFailedException"}
                for name in re.findall(r"#\w+", request["UpdateExpression"].partition("REMOVE")[2]):
                    item.pop(names[name], None)
                for name, sets, value in re.findall(r"(#\w+) (= )?(:\w+)", request["UpdateExpression"]):
                    before = 0 if sets else int(item.get(names[name], {"N": 0})["N"])
                    item[names[name]] = values[value] if sets else {"N": str(before + int(values[value]["N"]))}
                self._put(item)
                return {"Attributes": item} if "ReturnValues" in request else {}
            case "TransactWriteItems", _:
                for put in request["TransactItems"]:
                    self._put(put["Put"]["Item"])
            case "Query", _:
                prefix = values.get(":prefix", {"S": ""})["S"]
                after = request.get("ExclusiveStartKey", {"sk": {"S": ""}})["sk"]["S"]
                items = sorted(self._partitions[values[":pk"]["S"]].items())
                return {"Items": [item for sk, item in items if sk.startswith(prefix) and sk > after]}
            case "CreateTable" | "DescribeTable" | "UpdateTimeToLive", _:
                return {"Table": {"TableStatus": "ACTIVE"}}
            case "GetSecretValue", _:
                return {"SecretString": "benchmark"}
            case _:
                return {"__type": "UnknownOperationException"}
        return {}

    def _get(self, key: Json) -> Json:
        return self._partitions[key["pk"]["S"]].get(key["sk"]["S"], {})

    def _put(self, item: Json) -> None:
        self._partitions[item["pk"]["S"]][item["sk"]["S"]] = item
