"""A program that calls the API. It holds every answer against the OpenAPI description that the server gives."""

import re
from datetime import datetime

import requests

TOKENS = {
    name: {"role": role, "token": f"the-token-of-{name}"}
    for name, role in {"board": "viewer", "crm": "analyst", "bot": "analyst", "ops": "admin"}.items()
}
_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,), "null": (type(None),)}
_TYPES |= {"array": (list,), "object": (dict,)}


def fault_in(value, schema, schemas, where="answer"):
    """The part of JSON Schema that the description uses. A field that it does not describe is a fault too."""
    if "$ref" in schema:
        return fault_in(value, schemas[schema["$ref"].rpartition("/")[2]], schemas, where)
    if "anyOf" in schema:
        faults = [fault_in(value, one, schemas, where) for one in schema["anyOf"]]
        return all(faults) and faults[0]
    if type(value) not in _TYPES[schema["type"]] or value not in schema.get("enum", [schema.get("const", value)]):
        return f"{where} is {value!r}"
    if schema.get("format") == "date-time":
        assert datetime.fromisoformat(value).tzinfo
    inner = [(item, schema["items"], f"{where}[]") for item in value] if isinstance(value, list) else []
    if isinstance(value, dict):
        fields = schema.get("properties") or dict.fromkeys(value, schema["additionalProperties"])
        if odd := (value.keys() - fields.keys()) | (set(schema.get("required", ())) - value.keys()):
            return f"{where} differs in {odd}"
        inner = [(item, fields[name], f"{where}.{name}") for name, item in value.items()]
    return next(filter(None, (fault_in(item, its, schemas, place) for item, its, place in inner)), None)


class Program:
    def __init__(self, url, name="crm", token=None):
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {token or TOKENS[name]['token']}"
        self.description = self.session.get(f"{url}/openapi.json", timeout=60).json()

    def send(self, method, path, status=200, **options):
        answer = self.session.request(method, f"{self.url}/v1{path}", timeout=60, **options)
        assert status in (None, answer.status_code), answer.text
        self.status = answer.status_code
        paths = self.description["paths"]
        route = next(one for one in paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", one), f"/v1{path}"))
        responses = paths[route][method.lower()]["responses"]
        described = responses.get(str(self.status)) or responses[f"{self.status // 100}XX"]
        schema = described["content"][answer.headers["content-type"]]["schema"]
        assert not fault_in(answer.json(), schema, self.description["components"]["schemas"])
        return answer.json()

    def get(self, path, status=200, /, **query):
        return self.send("GET", path, status, params=query)

    def all(self, path, **query):
        page = self.get(path, **query)
        while True:
            yield from page[path.rpartition("/")[2]]
            if page["next"] is None:
                return
            page = self.get(path, cursor=page["next"], limit=query.get("limit"))

    def act(self, case, action, status=200, key=None, **fields):
        body = {"action": action, **fields}
        return self.send("POST", f"{case}/actions", status, json=body, headers={"Idempotency-Key": key})
