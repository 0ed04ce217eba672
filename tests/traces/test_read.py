import gzip
import io
import json
import random
import re

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, Status, StatusCode

from tests.traces.formats import jaeger, protobuf_json
from tests.traces.recorded import FILES, TRACES, named, real, release_of
from twinflow.traces import TraceError, check, detect_profile, diff, from_sdk, read_spans, write_otlp_json_lines

TEXT_FILES = [path for path in FILES if path.suffix != ".pb"]
DOTNET_CONSOLE = (TRACES / "dotnet-chain-named.console.txt").read_text()


def read(data):
    return read_spans(io.BytesIO(data.encode() if isinstance(data, str) else data))


def by_name(path):
    return path.name


@pytest.mark.parametrize("path", FILES, ids=by_name)
def test_every_real_file_is_read_detected_and_clean(path):
    spans = read_spans(path)
    assert detect_profile(spans).name == release_of(path)
    assert check(spans, release_of(path)).clean
    random.Random(0).shuffle(spans)
    assert check(spans).clean
    assert diff(spans, read_spans(path)).identical


def test_dotnet_console_fields():
    spans = real("dotnet-chain-named.console.txt")
    (last,) = named(spans, "executor.process c")
    assert len(spans) == 11
    assert (last.trace_id, last.span_id) == ("dba6821e8fa22ce68db76b66d81de41a", "aefc34b223c036f1")
    assert last.parent_id == "1584fcd90dcbc8d1"
    assert (last.start_ns % 10**9, last.end_ns - last.start_ns) == (372_450_000, 1_661_700)
    assert [link.span_id for link in last.links] == ["1535ca9e01837dee"]
    assert (last.emitter.scope, last.emitter.service) == ("Microsoft.Agents.AI.Workflows", "scenarios-dotnet")
    assert named(spans, "edge_group.process")[0].attributes["edge_group.delivered"] is True


def test_dotnet_console_status_and_event_attributes():
    failed = DOTNET_CONSOLE.replace(
        "Activity.Events:\n    build.started [01/02/2027 16:10:33 +00:00]\n",
        "StatusCode: Error\nActivity.StatusDescription: no: way\nActivity.Events:\n"
        "    build.error [02.01.2027 16:10:33 +00:00]\n        build.error.type: System.Exception\n",
    )
    build = read(failed)[0]
    assert (build.status, build.status_message) == ("ERROR", "no: way")
    assert (build.events[0].name, build.events[0].attributes) == (
        "build.error",
        {"build.error.type": "System.Exception"},
    )


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines first": lambda text: b"\n\n" + text.encode(),
    "no final line end": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "own lines": lambda text: (
        b'Starting\x00 {\'a\': 1}\n{"level": "info"}\ncaf\xe9\nWorking...' + text.encode() + b"{done}\n"
    ),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("path", TEXT_FILES, ids=by_name)
def test_text_as_people_save_it(path, how):
    assert read(SAVED[how](path.read_text())) == read_spans(path)


@pytest.mark.parametrize("prefix", ["orders-1  | ", "2027-01-02T16:10:33.123456789Z "])
@pytest.mark.parametrize("name", ["dotnet-chain-named.console.txt", "python-diamond.console.txt"])
def test_container_logs(name, prefix):
    assert read("".join(prefix + line for line in (TRACES / name).read_text().splitlines(True))) == real(name)


def test_a_programs_lines_inside_a_dotnet_span():
    logged = "info: Orders[0]\n      order: 17\nActivity.Kind:"
    assert read(DOTNET_CONSOLE.replace("Activity.Kind:", logged)) == read(DOTNET_CONSOLE)


@pytest.mark.parametrize("options", [{}, {"preserving_proto_field_name": True}, {"indent": None, "sort_keys": True}])
def test_protobufs_own_json_with_base64_ids(options):
    assert read(protobuf_json("python-raise-later.pb", **options)) == real("python-raise-later")


def test_tempo_download_and_array_of_requests():
    text = protobuf_json("dotnet-nested.pb")
    tempo = text.replace("resourceSpans", "batches").replace("scopeSpans", "instrumentationLibrarySpans")
    assert read(tempo.replace('"scope"', '"instrumentationLibrary"')) == real("dotnet-nested")
    assert read(f"[{text}]") == real("dotnet-nested")


@pytest.mark.parametrize("name", ["python-raise-later", "python-diamond-sensitive", "dotnet-nested"])
def test_jaeger_download(name):
    def essentials(spans):
        return sorted(
            (s.key, s.parent_id or "", s.name, s.kind, s.status, s.start_ns // 1000, [link.key for link in s.links],
             sorted(s.attributes.items()), [event.name for event in s.events], s.emitter.scope)
            for s in spans
        )  # fmt: skip

    assert essentials(read(jaeger(real(name)))) == essentials(real(name))


def test_protobuf_joined_framed_or_gzipped():
    first, second = ((TRACES / f"{runtime}-nested.pb").read_bytes() for runtime in ("dotnet", "python"))
    both = read_spans(TRACES / "dotnet-nested.pb", TRACES / "python-nested.pb")
    assert len(both) == 34
    assert read(first + second) == both
    assert read(b"".join(len(request).to_bytes(4) + request for request in (first, second))) == both
    assert read(gzip.compress(first) + gzip.compress(second)) == both


def test_every_format_agrees_with_the_sdk(tmp_path):
    memory, console = InMemorySpanExporter(), io.StringIO()
    provider = TracerProvider(shutdown_on_exit=False)
    for exporter in (memory, ConsoleSpanExporter(out=console)):
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("shop", "2.0")
    values = {"text": "é\n\U0001f600", "flag": False, "zero": 0, "ratio": 0.5, "list": ("a", "b"), "far": float("inf")}
    with tracer.start_as_current_span("outer", kind=SpanKind.SERVER) as outer:
        with tracer.start_as_current_span("inner", attributes=values, links=[Link(outer.get_span_context(), {"a": 1})]):
            outer.add_event("seen", {"times": 2})
        outer.set_status(Status(StatusCode.ERROR, "broke"))
    spans = from_sdk(memory.get_finished_spans())
    write_otlp_json_lines(spans, tmp_path / "spans.jsonl")
    assert read_spans(tmp_path / "spans.jsonl") == spans
    for data in (encode_spans(memory.get_finished_spans()).SerializeToString(), console.getvalue()):
        inner, root = read(data)
        assert (inner.attributes, inner.parent_id, inner.links[0].attributes) == (values, spans[1].span_id, {"a": 1})
        assert (root.kind, root.status, root.status_message) == ("SERVER", "ERROR", "broke")
        assert root.events[0].attributes == {"times": 2}
        assert abs(root.end_ns - spans[1].end_ns) < 2000


def one_span(**fields):
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "name": "s", **fields}
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})


def nested_value(depth):
    value = {"intValue": 1}
    for _ in range(depth):
        value = {"arrayValue": {"values": [value]}}
    return one_span(attributes=[{"key": "k", "value": value}])


PROTOBUF = (TRACES / "dotnet-nested.pb").read_bytes()
LINES = (TRACES / "python-diamond.otlp.jsonl").read_bytes()
BAD = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf\r\n", "is empty"),
    "prose": (b"Dear reader,\n", "holds no spans"),
    "other json": (b'{"panels": []}', "holds no spans"),
    "image": (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "is not a trace file"),
    "cut protobuf": (PROTOBUF[:2000], "cut short: .* at byte 0 runs to byte 5,265, but the data ends at 2,000"),
    "protobuf then text": (PROTOBUF + b"done", "byte 5,265"),
    "redirected protobuf": (PROTOBUF.decode("cp437").encode("utf-16"), "PowerShell"),
    "cut gzip": (gzip.compress(LINES)[:500], "gzip data is cut short"),
    "cut lines": (LINES[:-200], "cut short: .* line 3"),
    "cut in the first key": (LINES + b'{"resou', "cut short: .* line 4"),
    "start cut off": (LINES[100:], "line 1: part of a span"),
    "broken line": (LINES.replace(b'"kind":1,', b'"kind":1,,', 1), r"line 1, column \d+: the JSON is broken"),
    "comma at the end": (LINES.rstrip()[:-1] + b",}", "line 3, column"),
    "cut python console": ((TRACES / "python-diamond.console.txt").read_bytes()[:-300], "cut short"),
    "cut dotnet console": (DOTNET_CONSOLE[:-500].encode(), r"line \d+: the span there is cut short"),
    "code page in a span": (DOTNET_CONSOLE.replace("orders", "caf\xe9").encode("cp1252"), "line 10: .* not in UTF-8"),
    "bad id": (one_span(spanId="xyz"), "line 1: .* 'xyz' is not an id"),
    "no id": (one_span().replace('"spanId"', '"other"'), "lacks 'spanId'"),
    "negative time": (one_span(startTimeUnixNano="-5"), "out of range"),
    "deep value": (nested_value(40), "nested over 32 deep"),
    "deep json": ('{"resourceSpans":' + "[" * 100_000, "nested too deep"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_with_its_place_and_cause(case, tmp_path):
    data, message = BAD[case]
    (tmp_path / "bad.dat").write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(TraceError, match=rf"bad\.dat: .*{message}"):
        read_spans(FILES[0], tmp_path / "bad.dat")


def test_missing_file_or_folder(tmp_path):
    for path, cause in ((tmp_path / "absent.pb", "cannot be read"), (tmp_path, "folder with no trace files")):
        with pytest.raises(TraceError, match=cause):
            read_spans(path)


def test_gzip_bomb_is_refused_before_it_is_unpacked():
    bomb = gzip.compress(bytes(16 << 20)) * 1000
    with pytest.raises(TraceError, match="over 250 times its size"):
        read(bomb)


@pytest.mark.parametrize("limit", ["_packing.MAX_BYTES", "MAX_SPANS"])
def test_limits(limit, monkeypatch):
    monkeypatch.setattr(f"twinflow.traces._read.{limit}", 10)
    for source in (TRACES / "dotnet-nested.pb", io.BytesIO(PROTOBUF)):
        with pytest.raises(TraceError, match="past the limit"):
            read_spans(source)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def spans():
        yield from real("dotnet-nested") * 40
        raise OSError("disk full")

    (target := tmp_path / "out.jsonl").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_otlp_json_lines(spans(), target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_kinds_and_statuses_that_are_written_as_text_keep_their_meaning(tmp_path):
    write_otlp_json_lines(spans := real("python-raise-later"), path := tmp_path / "spans.jsonl")
    path.write_text(re.sub(r'"(kind|code)":(\d)', r'"\1":"\2"', path.read_text()))
    assert [(span.kind, span.status) for span in read_spans(path)] == [(span.kind, span.status) for span in spans]


@pytest.mark.parametrize(
    ("pasted", "cause"), [("```json\n{}\n```", "code fence"), ("// mine\n{}", "a comment"), ("{},]", "JSON is broken")]
)
def test_an_export_that_was_pasted_or_edited_names_the_cause(tmp_path, pasted, cause):
    export = (TRACES / "formats/python-fan-in-never-completes.zipkin.json").read_text().strip()
    (path := tmp_path / "spans.json").write_text(pasted.format(export[:-1] if pasted.endswith("]") else export))
    with pytest.raises(TraceError, match=cause):
        read_spans(path)


@pytest.mark.parametrize("pasted", ["```csv\n{}\n```\n", "The export:\n\n```\n{}\n```\nThanks."])
def test_a_csv_in_a_code_fence_names_the_cause(tmp_path, pasted):
    export = (TRACES / "formats/python-raise-later.portal-classic.modelled.csv").read_text(encoding="utf-8-sig")
    (path := tmp_path / "spans.csv").write_text(pasted.format(export.strip()), encoding="utf-8")
    with pytest.raises(TraceError, match="is a code fence"):
        read_spans(path)


def test_what_lies_beside_the_traces_in_a_folder_is_passed_over(tmp_path):
    write_otlp_json_lines(spans := real("dotnet-chain-named"), tmp_path / "a.jsonl")
    for name in ("README.md", "desktop.ini", "Thumbs.db"):
        (tmp_path / name).write_text("not a trace")
    assert len(read_spans(tmp_path)) == len(spans)
    (tmp_path / "b.jsonl").write_text("not a trace")
    with pytest.raises(TraceError, match=r"b\.jsonl"):
        read_spans(tmp_path)
