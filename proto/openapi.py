"""Writes the OpenAPI file from a descriptor set with source comments: `make proto` runs it."""

import json
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from decision.server.http import PATHS, STATUSES

SCALARS = {
    Field.TYPE_STRING: {"type": "string"},
    Field.TYPE_BOOL: {"type": "boolean"},
    Field.TYPE_DOUBLE: {"type": "number", "format": "double"},
    Field.TYPE_INT32: {"type": "integer", "format": "int32"},
}
WELL_KNOWN = {
    "Struct": {"type": "object", "additionalProperties": True},
    "Value": {},
    "Timestamp": {"type": "string", "format": "date-time"},
}
(FILE,) = FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
COMMENTS = {
    tuple(each.path): " ".join(each.leading_comments.partition("buf:lint")[0].split())
    for each in FILE.source_code_info.location
}


def described(*path):
    return {"description": COMMENTS[path]} if COMMENTS.get(path) else {}


def reference(name):
    name = name.rpartition(".")[2]
    return WELL_KNOWN.get(name, {"$ref": f"#/components/schemas/{name}"})


def schema_of(field, message):
    for entry in message.nested_type:
        if field.type_name.endswith(f".{entry.name}"):
            return {"type": "object", "additionalProperties": schema_of(entry.field[1], entry)}
    item = reference(field.type_name) if field.type_name else SCALARS[field.type]
    return {"type": "array", "items": item} if field.label == Field.LABEL_REPEATED else item


def body(name):
    return {"content": {"application/json": {"schema": reference(name)}}}


METHODS = {method.name: (index, method) for index, method in enumerate(FILE.service[0].method)}
ERRORS = ", ".join(map(str, sorted({*STATUSES.values(), 413, 415})))
document = {
    "openapi": "3.1.0",
    "info": {"title": "decision", "version": "v1", **described(6, 0)},
    "security": [{"bearer": []}, {"certificate": []}, {}],
    "paths": {
        path: {
            "post": {
                "operationId": name,
                **described(6, 0, 2, METHODS[name][0]),
                "requestBody": body(METHODS[name][1].input_type),
                "responses": {
                    "200": {"description": "Done.", **body(METHODS[name][1].output_type)},
                    "default": {"description": f"One of {ERRORS}.", **body("Error")},
                },
            }
        }
        for path, name in PATHS.items()
    },
    "components": {
        "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}, "certificate": {"type": "mutualTLS"}},
        "schemas": {
            message.name: {
                "type": "object",
                **described(4, number),
                "properties": {
                    field.name: schema_of(field, message) | described(4, number, 2, index)
                    for index, field in enumerate(message.field)
                },
            }
            for number, message in enumerate(FILE.message_type)
        },
    },
}
Path(sys.argv[2]).write_text(json.dumps(document, indent=1) + "\n")
