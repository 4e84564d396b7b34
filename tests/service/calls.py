"""Plain ways to call a server, and to wait for it."""

import json
import time
from http.client import HTTPConnection, HTTPSConnection

from prometheus_client.parser import text_string_to_metric_families


def http(address, path, body=None, headers=None, context=None, method=None):
    connection = (
        HTTPSConnection(address, context=context, timeout=20) if context else HTTPConnection(address, timeout=20)
    )
    content = json.dumps(body) if isinstance(body, dict) else body
    try:
        connection.request(
            method or ("GET" if body is None else "POST"),
            path,
            content,
            {"content-type": "application/json"} | (headers or {}),
        )
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    return response.status, json.loads(text) if response.getheader("content-type") == "application/json" else text


def metric(server, name, **labels):
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(http(server.also["metrics"], "/metrics")[1])
    return sum(
        each.value
        for family in families
        for each in family.samples
        if each.name == name and labels.items() <= each.labels.items()
    )


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result
