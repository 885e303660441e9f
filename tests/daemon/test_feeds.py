"""Calls that reach the topic in other forms than plain JSON under the subscriber's key."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from dialwatch.cli import following
from dialwatch.daemon.rekey import legs
from dialwatch.kafka.intake import decoder_for, marked
from dialwatch.kafka.registry import schemas
from dialwatch.records import stream
from dialwatch.records.files import read_messages
from dialwatch.settings import settings_from
from tests.records.pbx import NOON, TRUNKS, Pbx
from tools.chaos.processes import until
from tools.registry import running_registry

AVRO = {
    "type": "record",
    "name": "Call",
    "fields": [
        {"name": "subscriber", "type": "string"},
        {"name": "start", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "duration", "type": "int"},
        {"name": "peer", "type": ["null", "string"], "default": None},
    ],
}
PROTOBUF = """
name: "call.proto" package: "feeds" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Other" }
message_type {
  name: "Call"
  field { name: "subscriber" number: 1 type: TYPE_STRING }
  field { name: "start" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "duration" number: 3 type: TYPE_INT32 }
  field { name: "cost" number: 4 type: TYPE_DOUBLE }
}
"""
# As a Java producer registers it: text, with a reference.
LINE_SOURCE = 'syntax = "proto3"; message Line { string number = 1; }'
CALL_SOURCE = """syntax = "proto3";
import "line.proto";
import "google/protobuf/duration.proto";
message Call { string subscriber = 1; int64 start = 2; google.protobuf.Duration duration = 3; Line line = 4; }
"""


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


@pytest.fixture
def registry(java, tmp_path):
    with running_registry(tmp_path / "registry.log") as running:
        yield running


def test_avro_and_protobuf_wait_out_an_outage_of_the_registry(site, registry, cli, monkeypatch):
    client = SchemaRegistryClient({"url": registry.url})
    context = SerializationContext("calls", MessageField.VALUE)
    noon = datetime.fromtimestamp(NOON, UTC)
    avro = AvroSerializer(client, json.dumps(AVRO))({"subscriber": "avro", "start": noon, "duration": 61}, context)
    file = text_format.Parse(PROTOBUF, descriptor_pb2.FileDescriptorProto())
    described = descriptor_pool.Default().AddSerializedFile(file.SerializeToString()).message_types_by_name["Call"]
    message = message_factory.GetMessageClass(described)
    attempt = message(subscriber="protobuf", start={"seconds": NOON}, duration=0, cost=0)
    protobuf = ProtobufSerializer(message, client)(attempt, SerializationContext("other", MessageField.VALUE))
    client.register_schema("line", Schema(LINE_SOURCE, "PROTOBUF"))
    text_id = client.register_schema(
        "text", Schema(CALL_SOURCE, "PROTOBUF", [SchemaReference("line.proto", "line", 1)])
    )
    from_text = framed(text_id, b"\0" + b"\x0a\x04text" + b"\x10\x07" + b"\x1a\x02\x08\x09")

    monkeypatch.setattr(schemas, "RECOVERY_SECONDS", 0)
    site.settings |= {"schema_registry": {"url": registry.url, "timeout": 1}, "partitions": 1}
    plain = json.dumps({"subscriber": "json", "start": NOON, "duration": 1}).encode()
    bad = [avro[:-3], framed(9999, b"x"), b"\0\0"]
    with registry.frozen():
        site.send("calls", [(None, value) for value in (plain, avro, *bad, protobuf, from_text)])
        worker = site.start()
        worker.reach("calls_total", 1)
        until(lambda: not worker.metric("ready"), "the worker to say that it waits")
        assert "registry cannot be used" in cli("check", *site.config, status=1).out
        assert site.values("dead_letters") == []
    worker.reach("calls_total", 4)
    worker.reach("ready", 1)

    assert site.values("rekeyed")[1:] == [
        {"subscriber": "avro", "start": "2024-01-31T12:00:00Z", "duration": 61, "peer": None},
        {"subscriber": "protobuf", "start": "2024-01-31T12:00:00Z", "duration": 0},
        {"subscriber": "text", "start": "7", "duration": "9"},
    ]
    letters = site.values("dead_letters")
    assert [(letter["offset"], letter["reason"]) for letter in letters] == [(i, "malformed") for i in (2, 3, 4)]
    assert "no schema 9999" in letters[1]["detail"]


def test_legs_are_merged_once_across_a_restart(site, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(legs, "CHUNK_BYTES", 300)
    monkeypatch.setattr(stream, "QUIET_MS", 10**6)
    site.settings |= {"format": "asterisk", "timezone": "UTC", "trunks": list(TRUNKS), "region": "GB"}
    pbx = Pbx(2)
    for at in range(0, 400, 20):
        pbx.anything(at)
    rows = [(None, row) for row in pbx.rows()]
    half = len(rows) // 2
    site.send("calls", [*rows[:half], (None, "not a row")])
    first = site.start()
    until(lambda: site.values("dead_letters"), "the first half to be committed")
    first.stop()

    site.send("calls", rows[half:])
    monkeypatch.setattr(stream, "QUIET_MS", 1000)
    second = site.start()
    second.reach("calls_total", len(pbx.calls))
    (path := tmp_path / "Master.csv").write_text("\n".join(pbx.rows()) + "\n")
    expected = [(key, marked(call)) for key, call in read_messages(path, site.cluster.settings.dialect, pytest.fail)]
    assert sorted((m.key(), m.value()) for m in site.messages("rekeyed")) == sorted(expected)
    assert second.metric("switch_rows_total", note="merged") == len(rows) - len(pbx.calls)
    assert len(site.values("dead_letters")) == 1

    # A file of the same calls joins them after their conversion, and counts as repeats.
    monkeypatch.setattr(stream, "QUIET_MS", 0)
    monkeypatch.setattr(following.FileFollower, "run", following.FileFollower.turn)
    cli("produce", path, "--follow", "--checkpoint", tmp_path / "place", "--format", "asterisk", *site.config)
    second.reach("calls_total", len(pbx.calls), outcome="repeated")


def test_a_key_may_be_spelled_as_the_switch_spells_it_and_a_deck_arrives(site, cli, tmp_path):
    site.settings |= {"region": "GB", "duration_unit": "ms"}
    call = json.dumps({"subscriber": "07700 900123", "start": NOON, "duration": 1000})
    site.send("calls", [("07700900123", call), ("07700900999", call)])
    (tmp_path / "calls.csv").write_text(f"subscriber,start,duration\n07700900124,{NOON},120\n")
    cli("produce", "calls.csv", "--duration-unit", "s", *site.config)
    worker = site.start()
    worker.reach("calls_total", 2)
    worker.reach("rejects_total", 1, reason="miskeyed")
    assert "+447700900123" in cli("explain", "07700 900123", *site.config).out

    (tmp_path / "rates.csv").write_text("prefix,rate,name\n44,0.01,\n8816,5,Sky Phones\n")
    cli("rates", "rates.csv", *site.config)
    worker.reach("rate_deck_rows", 2)
    raid = {"subscriber": "+447700900123", "peer": "00881612345678", "direction": "out"}
    site.send_calls([raid | {"start": NOON + 60 * i, "duration": 3_000_000} for i in range(1, 20)])
    alerts = until(lambda: [alert for alert in site.values("alerts") if alert.get("at_risk")], "an alert with money")
    assert "Sky Phones" in alerts[0]["summary"]


def test_a_rekeyed_topic_may_hold_records_from_before_they_were_converted():
    decoder = decoder_for(settings_from({"format": "twilio", "rekey": True}))
    old = {"sid": "CA1", "from": "+12025550101", "to": "+12025550199", "status": "completed", "duration": "7"}
    old |= {"start_time": "Wed, 31 Jan 2024 12:00:00 +0000", "direction": "outbound-api"}
    new = marked(b'{"subscriber":"201","start":1,"duration":2,"account":"a"}')
    decoded = decoder.decode([json.dumps(old).encode(), b"junk", new, marked(b'{"start":1}')], np.zeros(4, np.int64))
    assert decoded.calls.subscribers() == ["+12025550101", "201"]
    assert decoded.calls.accounts()[1] == "a"
    assert (decoded.index.tolist(), [reject.index for reject in decoded.rejects]) == ([0, 2], [1, 3])
