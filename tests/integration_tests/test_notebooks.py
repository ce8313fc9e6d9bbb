import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
# For each notebook, lines of output that its text relies on.
CLAIMS = {
    "1_give_an_agent_a_scratchpad": ["call limits exceeded", "Newhaven is cheapest", "4. Newhaven"],
    "2_your_own_graph": ["Scratchpad(keys=['guests', 'large_enough', 'lookups'], notes=3)"],
    "3_keep_it": ["['Where is order 7080?']", "2. The refund has not come.", "in the store: []"],
    "4_long_runs_and_recall": [
        "I do not know.\nThe backup failed",
        "server=7 => [15] returned",
        "[43] returned (output left out)",
        "because it bears on",
        "Wrapped: The backup",
    ],
    # Two notes and no more, in either order: the inspectors run side by side.
    "5_agents_that_work_together": [
        re.compile(r"high\n1\. Server (8|27)'s .*\n2\. Server (?!\1)(8|27)'s .*\n</scratchpad>"),
        "is read-only",
    ],
    "6_across_conversations": ["It was the Alcazar.\nI do not know.", "allergic", "Now: I do not"],
}


def printed(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    return "".join(output.get("text") or output.data["text/plain"] for output in outputs)


def shows(text, claim):
    return claim in text if isinstance(claim, str) else claim.search(text)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_output_and_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    saved = printed(notebook)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    for text in (saved, printed(notebook)):
        assert [claim for claim in CLAIMS[path.stem] if not shows(text, claim)] == []
