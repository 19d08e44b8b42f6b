"""What the guarantees keep, send to review, cost and notice, beside MAPIE's."""

from benchmarks.peers import choosing, decisions, deployment, selective


def run(confidences: str | None, cases: str | None) -> None:
    selective.run(confidences)
    decisions.run(cases)
    choosing.run()
    deployment.run()
