"""Prints the JSON Schema of a definition, which `definition.schema.json` holds."""

import json

from greenroom.definitions.fields import json_schema

if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
