"""ONNX Runtime alone goes from a table's raw columns to Tidemill's predictions."""

import csv
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import onnx
import onnxruntime
import pytest

import tidemill
from tests.project import outside
from tests.tables import NAMES, NETS, ORDINARY, trained
from tidemill.export.files import export
from tidemill.export.onnx_arrays import Array
from tidemill.export.onnx_dates import seconds as seconds_in_onnx
from tidemill.export.onnx_model import TEXT_IR_VERSION, TEXT_OPSETS, to_onnx
from tidemill.export.onnx_ops import Writer
from tidemill.readers.dates import seconds
from tidemill.readers.spelling import Spelling

VALUES = {
    "size": [np.nan, -999, 1e9, -1e300, 0],
    "level": [np.nan, 4],
    "when": [
        "",
        "NA",
        "2023-05-06",
        "1960-01-01T05:00:00Z",
        "2031-12-31 23:59:59.5-08:00",
        "7 March 2024 1:05 pm",
    ],
    "city": [
        "",
        " ",
        "NA",
        "na",
        "Paris",
        " oslo ",
        "NEW   YORK",
        "new york city",
        "MÜNCHEN",
        "a",
        " A",
        "Oslo" * 9,
    ],
    "zip": ["1001", "1001.0", "007", "20095", "5", "", "Oslo"],
    "member": ["True", "FALSE", "1", "0", "0.0", "yes", "No", "T", "maybe"],
}
FORMS = [
    *(
        "%Y-%m-%d",
        "%Y/%m/%d %H:%M",
        "%Y.%m.%d  %H:%M:%S",
        " %Y-%m-%dT%H:%M:%S.%fZ ",
        "%Y-%m-%d %H:%M:%S,%f UTC",
    ),
    *(
        "%Y-%m-%dT%H:%M+05:30",
        "%Y-%m-%d %H:%M:%S -0030",
        "%Y-%m-%dT%H:%M:%S-08",
        "%d.%m.%Y",
        "%d.%m.%y %H:%M",
    ),
    *("%d %b %Y", "%d-%b-%y %I:%M%p", "%d. %B %Y %H:%M GMT", "%B %d, %Y, %I:%M:%S %p", "%b. %d %Y"),
]


def session_of(model, folder):
    export(model, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def fed(session, rows):
    kinds = {"tensor(string)": object, "tensor(double)": np.float64}
    return {
        each.name: np.array([row[each.name] for row in rows], kinds[each.type])
        for each in session.get_inputs()
    }


@pytest.mark.parametrize("net", NETS)
def test_the_file_reads_categories_gaps_and_dates_as_the_model_does(tmp_path_factory, tmp_path, net):
    model = trained(tmp_path_factory, net)
    session = session_of(model, tmp_path)
    assert [(each.name, each.shape) for each in session.get_inputs()] == [(name, ["rows"]) for name in NAMES]
    rows = [ORDINARY | {name: value} for name, values in VALUES.items() for value in values]
    for some in (rows, [ORDINARY], rows[-1:]):
        probabilities, prediction = session.run(None, fed(session, some))
        np.testing.assert_allclose(probabilities, model.predict_proba(some), atol=1e-5)
        assert prediction.tolist() == model.predict(some).tolist()
    assert session.run(None, fed(session, []))[0].shape == (0, 2)
    for text in ("soon", "2024-02-30", "2024-13-01", "2024-01-01 24:00", "01/02/2024"):
        with pytest.raises(Exception, match="A text in the column when is not a date"):
            session.run(None, fed(session, [ORDINARY, ORDINARY | {"when": text}]))


def test_a_column_may_have_no_name_or_that_of_an_output_or_of_another_column(tmp_path_factory):
    model = trained(tmp_path_factory, "flags")
    columns = replace(model.schema.columns, names=("prediction", "", "when", "a", "a", "Add_1", "label"))
    session = onnxruntime.InferenceSession(
        to_onnx(model.network, model.state_dict(), replace(model.schema, columns=columns), {})
    )
    names = [each.name for each in session.get_inputs()]
    assert names == ["prediction_input", "_input", "when", "a", "a_input", "Add_1"]
    probabilities, _ = session.run(None, fed(session, [dict(zip(names, ORDINARY.values(), strict=True))]))
    np.testing.assert_allclose(probabilities, model.predict_proba(ORDINARY), atol=1e-5)


@pytest.mark.parametrize(("order", "first"), [("day-first", "%d/%m"), ("month-first", "%m/%d")])
def test_dates_of_every_form_are_read_to_the_microsecond(order, first):
    writer = Writer({})
    result = seconds_in_onnx(Array(writer, "texts"), Spelling(date_order=order), "when")
    declared = onnx.helper.make_tensor_value_info
    graph = writer.graph(
        [declared("texts", onnx.TensorProto.STRING, [None])],
        [declared(result.name, onnx.TensorProto.DOUBLE, [None])],
    )
    opsets = [onnx.helper.make_opsetid(*each) for each in TEXT_OPSETS.items()]
    model = onnx.helper.make_model(graph, ir_version=TEXT_IR_VERSION, opset_imports=opsets)
    forms = [*FORMS, f"{first}/%Y", f"{first}/%y %I:%M %p", f"{first.replace('/', '-')}-%Y %H:%M"]
    moments = [
        datetime(1890, 1, 1) + timedelta(seconds=each)
        for each in np.random.default_rng(0).uniform(0, 7e9, 100)
    ]
    moments += [datetime(2000, 2, 29, 12), datetime(2100, 12, 31), datetime(9999, 12, 31, 0, 5)]
    texts = [f"{moment:{form}}" for moment in moments for form in forms] + [
        "1/2/2011",
        "2011-1-2 3:04",
        "0001-01-01",
    ]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, {"texts": np.array([*texts, "", "NaT", " NA"], object)})
    expected = [seconds(text, order) for text in texts] + [np.nan] * 3
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert session.run(None, {"texts": np.array([], object)})[0].shape == (0,)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adult-train.csv", {}),
        ("penguins_raw.csv", {"data.target": "Species"}),
        ("tables/nass_crashes.csv", {"data.target": "dead", "data.ignore": ["rownames", "injSeverity"]}),
        ("tables/bike_hourly.csv", {"data.target": "season", "data.ignore": ["instant", "mnth"]}),
    ],
)
def test_real_tables_agree_with_unseen_categories_and_gaps(project, name, settings):
    lines = outside(f"../shared/data/{name}").read_text().strip().splitlines(keepends=True)
    project.deliver("a.csv", "".join(lines[:1] + lines[2 :: max(2, len(lines) // 4000)]))
    project.train(settings | {"training.epochs": 3})
    model = tidemill.load(project.config_path, 1)
    session, names = session_of(model, project.folder), model.schema.columns.names
    rows = [dict(zip(names, row, strict=True)) for row in csv.reader(lines[1:])]
    for place, each in enumerate(session.get_inputs()):
        is_text = each.type == "tensor(string)"
        for row in rows if not is_text else ():
            row[each.name] = float(row[each.name].replace("NA", "") or "nan")
        for row in rows[place::29]:
            row[each.name] = "" if is_text else np.nan
        for row in (
            rows[place::31] if model.schema.columns.kinds[names.index(each.name)] == "category" else ()
        ):
            row[each.name] = "never seen"
    (probabilities,) = session.run(["probabilities"], fed(session, rows))
    print(
        f"{name}: {len(rows):,} rows differ by {abs(probabilities - model.predict_proba(rows)).max():.1e} at most"
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), rtol=0, atol=1e-4)
