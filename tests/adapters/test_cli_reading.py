"""Files that look unusual and are ordinary, and files that look ordinary and would be misread."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from cases import CASES

import crcx
from crcx._cli import main

pd = pytest.importorskip("pandas")
INTERVALS = "--scores pred --label y --loss interval_miss --alpha 0.1"
RECALL = "--scores score --label relevant --loss false_negative_rate --alpha 0.2"
ROWS = pd.DataFrame({"text": "plain", "pred": 0, "y": np.arange(1, 41)})


def with_notes(line, capsys):
    assert main(f"{line} --json".split()) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_quoted_cells_may_span_lines(command, capsys, name):
    table = ROWS.copy()
    table.loc[[6, 20], "text"] = ["Dear Sir,\nwell, well, well,\nyours", 'a,b,c\n"d",e,f\ng,h,i\nj,k,l']
    table.to_csv(name, sep="," if name == "a.csv" else "\t", index=False)
    found, notes = with_notes(f"calibrate {name} {INTERVALS} -o cal.json", capsys)
    assert (found["n"], found["lambda_hat"], notes) == (40, 37, "")
    command(f"predict cal.json {name} -o out.parquet")
    assert pd.read_parquet("out.parquet")["text"].tolist() == table["text"].tolist()


def unquoted(texts, order, delimiter=","):
    table = ROWS.assign(text=[texts.get(row, "plain") for row in range(40)])[order]
    return "\n".join(delimiter.join(map(str, row)) for row in [order, *table.to_numpy()])


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
@pytest.mark.parametrize("order", [["text", "pred", "y"], ["pred", "y", "text"], ["pred", "text", "y"]])
@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({4: '"ditto'}, "row 6 has a quote that is never closed"),
        ({39: '"0.'}, "row 41 has a quote that is never closed"),
        ({4: '"ditto', 14: '5 ft 6"'}, "row 6 has a quote that makes one cell of 11 lines"),
        ({4: '"ditto', 5: '5 ft 6"'}, "row 6 has a quote that makes one cell of 2 lines"),
    ],
)
def test_quotes_that_swallow_rows_are_refused(command, texts, message, order, end):
    Path("a.csv").write_bytes((unquoted(texts, order).replace("\n", end or "\n") + end).encode())
    assert message in command(f"calibrate a.csv {INTERVALS}", fails=True)
    Path("a.csv").write_text(unquoted({4: '5 ft 6"', 9: '"Well," he said', 39: '"1, 2,\n3, 4"'}, order) + end)
    assert command(f"calibrate a.csv {INTERVALS} --json")["n"] == 40


@pytest.mark.parametrize(("texts", "message"), [({}, "row 1 .* never closed"), ({9: 'so"'}, "row 1 .* 11 lines")])
def test_a_stray_quote_in_the_header(command, texts, message):
    Path("a.csv").write_text(unquoted(texts, ["pred", "y", "text"]).replace("text", '"text'))
    assert re.search(message, command(f"calibrate a.csv {INTERVALS}", fails=True))


def test_a_long_cell_in_a_ragged_file(command):
    Path("a.csv").write_text(unquoted({0: '"' + "word\n" * 40_000 + '"'}, ["pred", "y", "text"]).replace(",plain", ""))
    assert command(f"calibrate a.csv {INTERVALS} --json")["lambda_hat"] == 37


@pytest.mark.parametrize("order", [["text", "pred", "y"], ["pred", "y", "text"]])
@pytest.mark.parametrize(
    "texts", [{30: '"He began'}, {3: '"He began', 30: 'and ended"'}, {39: '"'}, {0: '"Well," he said', 9: '"So."'}]
)
def test_a_tsv_without_quoting(command, capsys, texts, order):
    table = ROWS.assign(text=[texts.get(row, "plain") for row in range(40)])[order]
    Path("a.tsv").write_text("\n".join("\t".join(map(str, row)) for row in [order, *table.to_numpy()]) + "\n\n")
    found, notes = with_notes(f"calibrate a.tsv {INTERVALS} -o cal.json", capsys)
    assert (found["n"], found["lambda_hat"], notes) == (40, 37, "")
    assert pd.read_csv(io.StringIO(command("predict cal.json a.tsv")), sep="\t")["text"].equals(table["text"])


def test_a_quoted_tsv_loses_its_quotes(command):
    ROWS.assign(text='a "b"').to_csv("a.tsv", sep="\t", index=False, quoting=csv.QUOTE_ALL)
    assert list(command(f"calibrate a.tsv {INTERVALS} --by text --json")["members"]) == ['a "b"']


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
@pytest.mark.parametrize(("true", "said"), [("250.1", "250.10"), ("038.9", "38.9"), (str(2**62), str(2**62 + 1))])
def test_predicted_classes_are_compared_as_text(command, capsys, suffix, true, said):
    table = pd.DataFrame(
        {"score": np.arange(100), "true": [true] * 30 + ["7"] * 70, "said": [said] * 30 + ["7", "7.0"] * 35}
    )
    if suffix == "npz":
        np.savez("a.npz", **{name: np.array(column.tolist()) for name, column in table.items()})
    else:
        getattr(table, f"to_{suffix}")(f"a.{suffix}")
    flags = "--scores score --label true --predicted said --loss selective_risk --alpha 0.1 --delta 0.1"
    found, notes = with_notes(f"calibrate a.{suffix} {flags}", capsys)
    assert found["lambda_hat"] == 27
    assert "warning: 30 pairs of --label and --predicted are equal only as numbers" in notes


@pytest.mark.parametrize(
    ("labels", "positive", "is_clear"),
    [
        ("250.1 250.10", "250.1", False),
        ("250.10 401.9", "250.1", False),
        ("38.9 038.9", "38.9", False),
        ("250.10 401.9", "250.10", True),
        ("2 3 2.0 3.0", "2", True),
        ("2.00 3.00", "2", True),
    ],
)
def test_named_labels_that_are_one_number(command, labels, positive, is_clear):
    pd.DataFrame({"score": range(40), "relevant": np.resize(labels.split(), 40)}).to_csv("a.csv")
    found = command(f"calibrate a.csv {RECALL} --positive {positive} -o cal.json --json", fails=not is_clear)
    assert command("evaluate cal.json a.csv --json")["n"] == 20 if is_clear else "are one number" in found


def test_long_ids_are_not_rounded(command):
    pd.DataFrame({"score": range(40), "relevant": [2**62, 2**62 + 1] * 20}).to_csv("a.csv")
    assert command(f"calibrate a.csv {RECALL} --positive {2**62} --json")["n"] == 20


@pytest.mark.parametrize("footer", [["sum", "mean"], ["mean", "sum"], ["mean"], ["count", "sum", "min", "max"]])
def test_rows_of_totals_and_averages(command, footer):
    table = pd.DataFrame({"pred": np.arange(40) % 7 + 0.5, "y": np.arange(40.0)})
    table.to_csv("clean.csv")
    pd.concat([table, table.agg(footer)]).to_csv("a.csv")
    command(f"calibrate clean.csv {INTERVALS} -o cal.json")
    for line in (f"calibrate a.csv {INTERVALS}", "evaluate cal.json a.csv", "monitor cal.json a.csv --state s.json"):
        assert re.search("row 4[23].* is the (sum|mean) of the others", command(line, fails=True))


def repeated_documents():
    rows = [(f"q{i}", *own, 1) for i in range(50) for own in [("a", 0.9)] * 3 + [("b", 0.1 + i / 100), ("a", 0.05)]]
    return pd.DataFrame(rows, columns=["query", "doc", "score", "relevant"]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_item_counts_once_with_its_best_score(command, sign):
    (table := repeated_documents()).assign(score=sign * table["score"]).to_csv("a.csv")
    flags = f"{RECALL} --sample query --item doc {'--lower-is-better' if sign < 0 else ''}"
    cal = command(f"calibrate a.csv {flags} -o cal.json --json")
    assert cal["lambda_hat"] == pytest.approx(sign * 0.28)
    assert command("evaluate cal.json a.csv --json")["risk"] == pytest.approx(cal["empirical_risk"])
    kept = (table["doc"] == "a") | (table["score"] > 0.275)
    assert command("predict cal.json a.csv --json")["sets"] == kept.tolist()


def test_the_rows_of_an_item_must_agree(command):
    table = repeated_documents().sort_index()
    table.loc[7, "relevant"] = 0
    table.to_csv("a.csv")
    assert "row 9: --label is not the same" in command(
        f"calibrate a.csv {RECALL} --sample query --item doc", fails=True
    )
    assert "--item needs --sample" in command(f"calibrate a.csv {RECALL} --item doc", fails=True)


@pytest.mark.parametrize("flags", [INTERVALS, "--scores pred --label y --recall 0.5 --positive 1"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_empty_label_says_how_and_when_to_leave_it_out(command, flags, suffix):
    getattr(ROWS.assign(y=[1, 0, 1, None] * 10), f"to_{suffix}")(f"a.{suffix}")
    message = command(f"calibrate a.{suffix} {flags}", fails=True)
    assert "dropna(subset='y'). That is valid only if labels are missing whatever the outcome" in message


def test_a_prediction_may_be_its_own_scale(command):
    (table := ROWS.assign(pred=np.arange(40) % 9 + 1)).to_csv("a.csv")
    command("calibrate a.csv --scores pred pred --scaled --label y --loss interval_miss --alpha 0.1 -o cal.json")
    scores, loss = table[["pred", "pred"]].to_numpy(), crcx.losses.IntervalMiss(scaled=True)
    expected = crcx.calibrate(scores, table["y"], loss=loss, alpha=0.1).predict(scores)
    assert command("predict cal.json a.csv --json")["sets"] == expected.tolist()


def test_one_hot_labels(command):
    p, y = CASES["quantile"].make()
    table = pd.concat([pd.DataFrame(p).add_prefix("p"), pd.get_dummies(y, prefix="is")], axis=1)
    table.to_csv("a.csv")
    line = "calibrate a.csv --scores p* --label is* --loss miscoverage --alpha 0.1"
    assert command(f"{line} --json")["lambda_hat"] == crcx.calibrate(p, y, loss="miscoverage", alpha=0.1).lambda_hat
    table.assign(is_0=True).to_csv("a.csv")
    assert "one 1 a row" in command(line, fails=True)


@pytest.mark.parametrize("options", [{}, {"indent": 1}, {"lines": True}])
def test_a_json_file_of_records(command, options):
    ROWS.to_json("a.json", orient="records", **options)
    assert command(f"calibrate a.json {INTERVALS} --json")["lambda_hat"] == 37


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", '"pred"\t"y"\n"1"\t0\t1\n"2"\t0\t2\n', "R's row names.*row.names = FALSE"),
        ("a.csv", "pred,y\n" + "".join(f"{row},0,1\n" for row in range(300)), "R's row names"),
        ("a.csv", "pred,y\n1,$2822\n", r"row 2, column 'y': '\$2822' has a currency sign.*replace\('\$', ''\)"),
        ("a.json", ROWS.to_json(), 'orient="records"'),
        ("a.json", "[" * 200_000, "a.json"),
    ],
    ids=lambda value: value[:12],
)
def test_the_message_names_the_true_cause(command, name, text, message):
    Path(name).write_text(text)
    assert re.search(message, command(f"calibrate {name} {INTERVALS}", fails=True))


def test_the_images_that_a_detector_saw(command, capsys):
    truth = [{"image_id": i, "category_id": 1, "bbox": [0, 0, 100 + i % 50 / 2, 100]} for i in range(100)]
    Path("truth.json").write_text(json.dumps({"images": [{"id": i} for i in range(100)], "annotations": truth}))
    Path("found.json").write_text(json.dumps([own | {"bbox": [0, 0, 100, 100], "score": 1} for own in truth[:50]]))
    Path("seen.txt").write_text("".join(f"{i}\r\n" for i in range(50)) + "\n", "utf-8-sig")
    line = "calibrate found.json --annotations truth.json --loss box_miss --alpha 0.2 -o cal.json"
    assert "--images" in with_notes(f"{line} --empty zero", capsys)[1]
    assert command(f"{line} --json")["lambda_hat"] == pytest.approx(0.2)
    assert command(f"{line} --images seen.txt --json")["lambda_hat"] == pytest.approx(0.2)
    assert command("evaluate cal.json found.json --annotations truth.json --images seen.txt --json")["n"] == 50
    Path("deep.json").write_text("[" * 200_000)
    assert "deep.json is not JSON" in command("predict cal.json deep.json", fails=True)


def test_a_folder_of_parquet_parts(command):
    ROWS.assign(site=["a", "b"] * 20).to_parquet("parts", partition_cols=["site"])
    Path("parts/_SUCCESS").touch()
    assert command(f"calibrate parts {INTERVALS} -o cal.json --json")["lambda_hat"] == 37
    assert command("verify cal.json parts --json")["same_bytes"]
    assert list(command("evaluate cal.json parts --by site --json")["members"]) == ["a", "b"]
    command("predict cal.json parts -o sets.parquet")
    assert sorted(pd.read_parquet("sets.parquet").query("crcx_upper == 37")["y"]) == ROWS["y"].tolist()
    ROWS[:1].assign(site="c").to_parquet("parts", partition_cols=["site"])
    assert command("verify cal.json parts --json", status=4)["same_bytes"] is False


@pytest.mark.parametrize("suffix", ["csv.bz2", "csv.xz", "feather", "pkl", "dta"])
def test_a_format_that_is_not_read_gets_one_clear_line(command, suffix):
    writer = {"feather": ROWS.to_feather, "pkl": ROWS.to_pickle, "dta": ROWS.to_stata}.get(suffix, ROWS.to_csv)
    writer(f"a.{suffix}")
    Path("nameless").write_bytes(Path(f"a.{suffix}").read_bytes())
    for name in (f"a.{suffix}", "nameless"):
        message = command(f"calibrate {name} {INTERVALS}", fails=True)
        assert "Unpack it" in message
        assert len(message) < 200


def test_too_little_memory_to_decode_a_file(command, monkeypatch):
    def fail(*_):
        raise MemoryError

    ROWS.to_csv("a.csv", encoding="utf-8-sig")
    monkeypatch.setattr("bs4.UnicodeDammit._to_unicode", fail)
    assert command(f"calibrate a.csv {INTERVALS}", fails=True) == "crcx: error: out of memory.\n"


@pytest.mark.parametrize("flags", ["--alpha", "--alpha much", "--alpha 0.1 --nonsense", "--alpha 0.1 --loss none", ""])
def test_an_error_in_a_flag_takes_one_line(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        main(f"calibrate a.csv --loss miscoverage {flags}".split())
    assert re.fullmatch(r"crcx: error: .*\. See crcx calibrate --help\.\n", capsys.readouterr().err)


def test_evaluate_uses_the_saved_clusters_where_the_file_has_them(command):
    (table := ROWS.assign(patient=np.minimum(np.arange(40), 30))).to_csv("a.csv")
    np.savez("a.npz", pred=table["pred"], y=table["y"], patient=table["patient"])
    ROWS.to_csv("bare.csv")
    command(f"calibrate a.csv {INTERVALS} --clusters patient -o cal.json")
    by_cluster = crcx.load("cal.json").evaluate(table["pred"], table["y"], clusters=table["patient"])
    for name in ("a.csv", "a.npz"):
        assert command(f"evaluate cal.json {name} --json")["risk"] == by_cluster.risk
    for rest in ("bare.csv", "a.csv --clusters="):
        assert command(f"evaluate cal.json {rest} --json")["n"] == 40 != by_cluster.n
