"""The state of a pickled result: the saved form, beside the loss and the curves."""

from typing import Any

from crcx._facts import Facts
from crcx._rules import ByClass, ByGroup, ByRatio, Fixed, Rule
from crcx._saved.forms import all_facts, by_ratio, read_rule, write_rule


def write_state(loss: Any, rule: Rule) -> dict[str, Any]:
    return {"loss": loss, "rule": write_rule(rule), "curves": [facts.curve for facts in all_facts(rule)]}


def read_state(state: dict[str, Any], kind: str) -> tuple[Any, Rule]:
    if "rule" in state:
        return state["loss"], read_rule(state["rule"], state["curves"])
    # 0.1.0 pickled its private fields. A result inside another has been migrated by now.
    if kind == Fixed.kind:
        public = {name: state[name] for name in ("lambda_hat", "empirical_risk", "feasible")}
        private = {name: state[f"_{name}"] for name in ("guarantee", "frame", "summary", "data", "jumps", "curve")}
        return state["loss"], Fixed(Facts(declared_M=state["_declared"], **public, **private))
    if kind == ByRatio.kind:
        table = {name: state[f"_{name}"] for name in ("unit", "points", "sums")}
        return state["_base"].loss, by_ratio(state["_base"]._rule.facts, table)
    members = {key: member._rule.facts for key, member in state["_members"].items()}
    return next(iter(state["_members"].values())).loss, ByGroup(members) if kind == ByGroup.kind else ByClass(members)
