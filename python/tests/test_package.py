import csv
import json
import sysconfig
from pathlib import Path

import pandas
import pytest
import railgauge

RELEASED = Path(__file__).resolve().parents[2] / "tests/released/936a80d"


def test_the_wheel_brings_the_command_and_loads_its_results(run, tmp_path):
    command = Path(sysconfig.get_path("scripts"), "railgauge")
    assert command.read_bytes().startswith(b"\x7fELF") and "site-packages" in railgauge.__file__
    assert run(f"{command} --version").stdout.split() == ["railgauge", railgauge.__version__]
    run(f"{command} lat --transport shm --sizes 8,64 --iters 100 --out {tmp_path}/lat.json")
    frame = pandas.DataFrame(railgauge.load_rows(tmp_path / "lat.json"))
    assert frame["bytes"].tolist() == [8, 64] and frame["verified"].all() and not frame["partial"].any()
    assert (frame["latency_us_p50"] > 0).all()


@pytest.mark.parametrize("name", ["bw", "coll", "gpu", "gpuio", "lat", "model", "nicmem", "scan", "joined"])
def test_released_documents_load_as_their_csv_does(name):
    rows = railgauge.load_rows(RELEASED / f"{name}.json")
    lines = list(csv.DictReader((RELEASED / "csv" / f"{name}.csv").open()))
    assert len(rows) == len(lines) > 0
    for row, line in zip(rows, lines):
        numbers = {key: value for key, value in row.items() if type(value) in (int, float) and key in line}
        assert numbers and numbers == {key: float(line[key]) for key in numbers}
        assert (row["test"], row["hosts"], row["command"]) == (line["test"], line["hosts"], line["command"])


def test_a_document_loads_however_it_was_saved_and_another_file_is_refused(tmp_path):
    text, path = (RELEASED / "bw.json").read_text(), tmp_path / "r.json"
    for encoding in ["utf-8-sig", "utf-16"]:
        path.write_text(text.replace("\n", "\r\n"), encoding)
        assert [row["op"] for row in railgauge.load_rows(path)] == ["write", "send"]
    for wrong in ["", "[]", text[:500], '{"schema": 1, "results": 3}', json.dumps(json.loads(text) | {"schema": 2})]:
        path.write_text(wrong)
        with pytest.raises(railgauge.InvalidInputError, match="could not load"):
            railgauge.load_rows(path)


def test_the_stubs_match_the_module(run, tmp_path):
    # Python 3.11 has the buffer protocol, but not yet this name for it.
    (tmp_path / "allowed").write_text("railgauge._native.Region.__buffer__")
    run(f"cd {tmp_path} && python -m mypy.stubtest --allowlist allowed --ignore-unused-allowlist railgauge._native")
