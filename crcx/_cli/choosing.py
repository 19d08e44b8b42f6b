"""The commands that choose among configurations, and select from a batch."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import crcx
from crcx._cli.inputs import Inputs
from crcx._cli.loss_flags import given_parameters
from crcx._cli.reading import read
from crcx._cli.record import READING, save
from crcx._cli.table import Request, Table
from crcx._cli.writing import draw, output_suffix, print_facts, write_answers
from crcx._input.arrays import Array
from crcx._input.keys import encode
from crcx._input.labels import declared_coding
from crcx._methods.choose import failure_of
from crcx._results.decisions import Decisions
from crcx._results.saving import plain, remember
from crcx._support import folded, optional_module

CHOICE = "best certified alpha delta seed"
Sorting = Mapping[str, Callable[[Any], Any]]


class RunTable:
    """A long table, which must have one row for each pair of sample and configuration.

    Those are taken as they first appear, unless `sorting` has a key for their flag.
    """

    def __init__(self, table: Table, sorting: Sorting) -> None:
        self.table, self.sorting = table, sorting
        self.samples, sample = self._in_order("sample")
        self.configurations, configuration = self._in_order("configuration")
        count = len(self.configurations)
        pairs, self.rows, places = np.unique(sample * count + configuration, return_index=True, return_inverse=True)
        if len(pairs) < len(places):
            row = int(np.argmax(self.rows[places] != np.arange(len(places))))
            raise ValueError(
                f"{table.where(row)}: {self._pair(pairs[places[row]])} came before. Average the repeats, or give each "
                "its own sample and pass --clusters."
            )
        if missing := len(self.samples) * count - len(pairs):
            first = np.count_nonzero(pairs == np.arange(len(pairs)))
            raise ValueError(
                f"{table.path} has no row for {self._pair(first)}; {missing:,} pairs are missing in all. Every "
                "configuration must be run on every sample."
            )
        self.rows = self.rows.reshape(-1, count)

    def _in_order(self, flag: str) -> tuple[list[Any], Array]:
        """The names, and each row's place among them."""
        names, codes = encode(self.table.names(flag, several=True), flag, len(self.table.cells))
        order = np.argsort(np.unique(codes, return_index=True)[1]).tolist()
        if key := self.sorting.get(flag):
            order.sort(key=lambda code: key(names[code]))
        return [names[code] for code in order], np.argsort(order)[codes]

    def _pair(self, number: Any) -> str:
        sample, configuration = divmod(int(number), len(self.configurations))
        return f"the sample {self.samples[sample]!r} with the configuration {self.configurations[configuration]!r}"

    def wide(self, column: Array) -> Any:
        pandas = optional_module("pandas", "files")
        return pandas.DataFrame(column[self.rows], columns=pandas.Index(self.configurations, tupleize_cols=False))

    def clusters(self) -> Array:
        clusters = encode(self.table.names("clusters", several=True), "clusters", self.rows.size)[1][self.rows]
        if (differs := clusters != clusters[:, :1]).any():
            raise ValueError(f"{self.table.where(self.rows[differs][0])}: --clusters differs within this sample")
        return clusters[:, 0]


def _places(table: Table, flag: str, count: int) -> list[int]:
    if len(places := table.places.get(flag, [])) != count:
        raise ValueError(f"each --{flag} must name one column, not {', '.join(table.column_names(flag))}")
    return places


def runs_of(arguments: Namespace) -> Table:
    wanted = {name: getattr(arguments, name) for name in ("sample", "configuration", "clusters")}
    wanted |= {flag: [name for name, _ in getattr(arguments, flag)] for flag in ("risk", "success")}
    wanted |= {"counted": list(dict.fromkeys(column for _, column in arguments.counted)), "cost": arguments.cost}
    reading = {name: getattr(arguments, name) for name in READING}
    request = Request({flag: specs for flag, specs in wanted.items() if specs}, {"risk", "success", "cost"}, **reading)
    return read(arguments.file, request)


def chosen(arguments: Namespace, runs: RunTable) -> tuple[crcx.Choice, dict[str, list[str]]]:
    """With the columns used. `counted` has one for each risk that it is given for."""
    table, counted_by = runs.table, {folded(risk): column for risk, column in arguments.counted}
    marks = dict.fromkeys(column for _, column in arguments.counted)
    mark_columns = dict(zip(marks, map(table.losses, _places(table, "counted", len(marks))), strict=True))
    columns = {flag: table.column_names(flag) for flag in table.places if flag != "counted"}
    losses, alphas, counted = {}, {}, {}
    for flag, limits in (("risk", arguments.risk), ("success", arguments.success)):
        for (spec, alpha), place in zip(limits, _places(table, flag, len(limits)), strict=True):
            name, mark = table.header[place].strip(), counted_by.pop(folded(spec), "")
            values = table.losses(place, counts := mark_columns.get(mark))
            if flag == "success":
                name, values = failure_of(name), ~values if values.dtype == bool else 1 - values
            if name in losses:
                raise ValueError(f"--risk and --success both give a risk named {name!r}. Rename a column.")
            losses[name], alphas[name] = runs.wide(values), alpha
            if counts is not None:
                counted[name] = runs.wide(counts)
                columns.setdefault("counted", []).append(mark)
    if counted_by:
        raise ValueError(f"--counted names the risk {min(counted_by)!r}, which no --risk does")
    cost = None
    if _places(table, "cost", int(bool(arguments.cost))):
        cost = table.numbers("cost", truth=True)[runs.rows, 0]
        cost = cost[0] if (cost == cost[0]).all() else cost  # a price needs no mean, which might round it
    options = {name: getattr(arguments, name) for name in ("delta", "method", "inequality", "seed")}
    clusters = runs.clusters() if arguments.clusters else None
    return crcx.choose(losses, alpha=alphas, cost=cost, counted=counted, clusters=clusters, **options), columns


def choose(arguments: Namespace) -> None:
    """Find the cheapest configuration that meets every limit, from a long table of runs."""
    if not arguments.risk and not arguments.success:
        arguments.refuse("give --risk for a column in which 1 is bad, or --success for one in which it is good")
    choice, columns = chosen(arguments, RunTable(runs_of(arguments), {}))
    remember(choice, columns=columns)
    if arguments.output:
        save(choice, arguments, columns, {"file": arguments.file})
    draw(arguments.plot, "choice", choice)
    print_facts(arguments, choice, CHOICE, {})


def select(arguments: Namespace) -> None:
    """Shortlist a file of candidates, with a bound on the expected share of false picks."""
    output_suffix(arguments)
    options = given_parameters(arguments)
    engine = Decisions(declared_coding(options.get("positive"), options.get("ignore")))
    known = Inputs(arguments, engine, ["scores", "label"], {})
    unlabelled = {"file": arguments.new, "label": None, "predicted": None}
    new = Inputs(Namespace(**vars(arguments) | unlabelled), engine, ["scores"], {}, as_typed=True)
    with known.naming_rows():
        selection = crcx.select(known["scores"], known["label"], new["scores"], fdr=arguments.fdr, **options)
    added = {"crcx_keep": selection.mask.astype(int), "crcx_p": selection.p_values}
    write_answers(arguments, new.table, selection.mask, added.copy, "picks")
    if arguments.json:
        facts = {"rows": len(selection.mask), "selected": np.count_nonzero(selection.mask), "fdr": selection.fdr}
        where = (
            {"output": arguments.output}
            if arguments.output
            else {"mask": selection.mask, "p_values": selection.p_values}
        )
        print(json.dumps(plain(facts | where | {"columns": known.columns, "report": str(selection)})))
    else:
        print(selection, file=sys.stdout if arguments.output else sys.stderr)  # beside a table that is printed
