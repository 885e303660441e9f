import contextlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tools.broker import Broker, missing

ROOT = Path(__file__).parents[2]


def create(client, topic):
    admin = AdminClient(client)
    admin.create_topics([NewTopic(topic, 1)])[topic].result(30)


def first_value(client, topic):
    with contextlib.closing(Consumer(client | {"group.id": topic})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(30).value()


def send(client, topic, value):
    producer = Producer(client)
    producer.produce(topic, value)
    assert producer.flush(30) == 0


def test_missing_names_the_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "java, keytool, mvn" in missing()


def test_secure_listener_wants_its_password(broker):
    create(broker.secure_client, "broker.secure")
    send(broker.secure_client, "broker.secure", b"private")
    assert first_value(broker.secure_client, "broker.secure") == b"private"

    errors = []
    mistyped = Producer(broker.secure_client | {"sasl.password": "mistyped", "error_cb": errors.append})
    mistyped.poll(30)
    assert errors[0].code() == KafkaError._AUTHENTICATION


def test_abandoned_transaction_is_aborted(broker):
    client = {"bootstrap.servers": broker.bootstrap}
    create(client, "broker.abandoned")
    producer = Producer(client | {"transactional.id": "broker.abandoned", "transaction.timeout.ms": 2000})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("broker.abandoned", b"never committed")
    assert producer.flush(30) == 0
    send(client, "broker.abandoned", b"behind it")
    assert first_value(client, "broker.abandoned") == b"behind it"


def test_data_outlives_a_kill_and_the_command_leaves_no_jvm(java, tmp_path):
    with Broker(tmp_path) as broker:
        client = {"bootstrap.servers": broker.bootstrap}
        create(client, "kept")
        send(client, "kept", b"kept")
        broker.kill()

    host, port = broker.bootstrap.split(":")
    command = [sys.executable, "-m", "tools.broker", "--port", port, "--folder", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert broker.bootstrap in process.stdout.readline()
            assert first_value(client, "kept") == b"kept"
        finally:
            process.terminate()
    assert process.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))


def test_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(RuntimeError, match=f"port {port} is in use"):
            Broker(tmp_path, port).start()
