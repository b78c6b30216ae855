"""Reads metrics or an OTLP request from standard input with the reference libraries."""

import base64
import json
import sys

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families


def metrics(text):
    return [
        {"name": sample.name, "labels": sample.labels, "value": sample.value}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]


def spans(text):
    def ids_to_base64(fields):
        # OTLP writes ids in hex, where protobuf's own JSON has base64.
        for name in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[name] = base64.b64encode(bytes.fromhex(fields[name])).decode()
        return fields

    def strings(attributes):
        return {attribute.key: attribute.value.string_value for attribute in attributes}

    # An unknown field is an error here.
    request = json_format.ParseDict(
        json.loads(text, object_hook=ids_to_base64), ExportTraceServiceRequest()
    )
    return [
        {
            "service": strings(resource.resource.attributes)["service.name"],
            "name": span.name,
            "kind": span.SpanKind.Name(span.kind),
            "status": span.status.StatusCode.Name(span.status.code),
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "start": span.start_time_unix_nano / 1e6,
            "end": span.end_time_unix_nano / 1e6,
            "attributes": strings(span.attributes),
        }
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


json.dump({"metrics": metrics, "spans": spans}[sys.argv[1]](sys.stdin.read()), sys.stdout)
