import json
import textwrap

import pytest
import yaml

from drawbar.manifests.contents import MAX_MESSAGES
from drawbar.manifests.documents import MAX_FILE_BYTES, MAX_VALUES
from tests.apis.samples import MXNET_V1ALPHA1, PYTORCH, TRAINER, read, with_trainer

CLEAN = yaml.safe_load(PYTORCH)
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\nstringData:\n"
SAVED = {
    **CLEAN,
    "metadata": {
        "name": "mnist",
        "uid": "1234",
        "resourceVersion": "7",
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    },
    "status": {"conditions": [{"type": "Failed", "status": "True"}]},
}


def wrapper(spec):
    return json.dumps({"apiVersion": "workload.codeflare.dev/v1", "kind": "AppWrapper", **spec})


FORMS = {
    "bom": PYTORCH.encode("utf-8-sig"),
    "crlf": PYTORCH.replace("\n", "\r\n"),
    "cr": PYTORCH.replace("\n", "\r"),
    "utf-16": PYTORCH.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": PYTORCH.encode("utf-16-be"),
    "json": json.dumps(CLEAN, separators=(",", ":")),
    "json with tabs": "\t" + json.dumps(CLEAN, indent="\t"),
    "json in a row": '{"apiVersion": "v1", "kind": "Pod"}\n' + json.dumps(CLEAN),
    "json array": json.dumps([CLEAN]),
    "empty documents": f"---\n# nothing\n---\n{PYTORCH}---\n...\n",
    "joined with cat": f"\ufeff# one\n---\n\ufeff{PYTORCH}",
    "merge keys": PYTORCH.replace("replicas: 2", "<<: [{replicas: 2}, {replicas: 9}]"),
    "an anchor defined twice": PYTORCH.replace("metadata:", "metadata: &a").replace(
        "replicas: 2", "<<: [&a {replicas: 2}, *a]"
    ),
    "kubectl get": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [SAVED]}),
    "appwrapper": wrapper({"spec": {"components": [{"template": CLEAN}]}}),
    "old appwrapper": wrapper(
        {"spec": {"resources": {"GenericItems": [{"generictemplate": CLEAN}]}}}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_job(form):
    contents = read(FORMS[form])
    assert contents.messages == []
    assert [found.manifest for found in contents.jobs] == [CLEAN]
    assert contents.jobs[0].job == read(PYTORCH).jobs[0].job


def test_json_escapes():
    metadata = {"name": "mnist", "annotations": {"note": "\U0001f682 \\ud83d\\ude82"}}
    (found,) = read(json.dumps({**CLEAN, "metadata": metadata})).jobs
    assert found.job.annotations == metadata["annotations"]


def test_bare_scalars_are_taken_as_typed_where_text_is_wanted():
    contents = read(with_trainer("args: [1e-3, 010, 1.10, no, 1:30, 2026-01-01]"))
    args = contents.jobs[0].job.role("Worker").trainer["args"]
    assert args == ["1e-3", "010", "1.10", "no", "1:30", "2026-01-01"]
    assert [(m.line, m.path, m.is_error) for m in contents.messages] == [
        (16, f"{TRAINER}.args[{index}]", False) for index in range(4)
    ]


def test_letter_case_is_corrected_with_a_warning():
    contents = read(PYTORCH.replace("Worker", "WORKER").replace("Never", "never"))
    assert contents.jobs[0].manifest == CLEAN
    assert [(m.line, m.is_error) for m in contents.messages] == [(7, False), (9, False)]


def test_a_merge_that_overrides_an_earlier_key_is_warned_of():
    contents = read(PYTORCH.replace("restartPolicy: Never", "<<: {replicas: 3}"))
    assert contents.jobs[0].job.size == 3
    assert [(m.line, m.is_error) for m in contents.messages] == [(9, False)]


def test_an_old_field_with_no_equivalent_is_warned_of():
    contents = read(MXNET_V1ALPHA1 + "  terminationPolicy: {chief: {replicaName: SCHEDULER}}\n")
    (message,) = contents.messages
    assert (message.line, message.is_error) == (21, False)
    assert "no equivalent" in message.text


ERRORS = {
    "tab": (PYTORCH.replace("      replicas", "\treplicas"), 8, "tab"),
    "repeated key": (with_trainer("image: other"), 16, "first on line 14"),
    "no separator": (PYTORCH + "kind: Secret\n", 16, "`---`"),
    "one space short": (PYTORCH.replace("  restartPolicy", " restartPolicy"), 9, "indentation"),
    "one space more": (PYTORCH.replace("restartPolicy", " restartPolicy"), 9, "indentation"),
    "too far out": (PYTORCH + "          env: []\n", 16, "belongs under containers"),
    "too far in": (with_trainer("volumes: []"), 16, "belongs further out"),
    "curly quotes": (PYTORCH.replace("trainer:1", "\u201ctrainer:1\u201d"), 14, "curly"),
    "no-break space": (PYTORCH.replace("  name: mnist", "\u00a0 name: mnist"), 4, "no-break"),
    "no-break space after a key": (PYTORCH.replace(": ", ":\u00a0", 1), 1, "no-break"),
    "comment in json": ('{\n// the job\n"kind": "MXJob"\n}', 2, "comment"),
    "comment above json": ('// the job\n{\n"kind": "MXJob"\n}', 1, "comment"),
    "open quote": (PYTORCH.replace("trainer:1", '"trainer:1'), 14, "never closed"),
    "placeholder": (PYTORCH.replace("trainer:1", "{{ .Values.image }}"), 14, "placeholder"),
    "latin-1": (with_trainer("# caf\u00e9").encode("latin-1"), 16, "save the file as UTF-8"),
    "colours": (PYTORCH.replace("mnist", "\x1b[1mmnist"), 4, "U+001B"),
    "alias": (PYTORCH.replace("trainer:1", "*image"), 14, "no anchor"),
    "alias of itself": ("a: &a [*a]", 1, "no anchor"),
    "misspelled": (with_trainer("resouces: {}"), 16, "did you mean resources?"),
    "snake case": (with_trainer("image_pull_policy: Never"), 16, "mean imagePullPolicy?"),
    "deep in the pod": (with_trainer("securityContext:\n  runAsUser: me"), 17, "whole number"),
    "missing image": (PYTORCH.replace("image:", "workingDir:"), 13, "name the image"),
    "kind": (PYTORCH.replace("PyTorchJob", "PytorchJob"), 2, "did you mean PyTorchJob?"),
    "kind of another group": (
        "apiVersion: trainer.kubeflow.org/v1alpha1\nkind: Trainjob\n",
        2,
        "did you mean TrainJob?",
    ),
    "version": (PYTORCH.replace("/v1", "/v2"), 1, "write kubeflow.org/v1"),
    "one of two": ("apiVersion: kubeflow.org/v2\nkind: MPIJob\n", 1, "or kubeflow.org/v2beta1"),
    "not a manifest": ("import torch\n", 1, "not a manifest"),
    "too big": (b"#" * (MAX_FILE_BYTES + 1), 1, "over 8 MiB"),
    "too deep": ("[" * 100_000, 1, "64 levels"),
    "too deep by aliases": (
        "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(99)),
        65,
        "64 levels",
    ),
    "too many by aliases": (
        "- &a0 x\n" + "".join(f"- &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(9)),
        7,
        f"{MAX_VALUES:,} values",
    ),
    "too long by aliases": (f"- &a {'x' * 2**20}\n- [{'*a,' * 9}]", 2, "8 MiB"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_an_error_has_its_line_and_its_cause(case):
    text, line, words = ERRORS[case]
    (message,) = read(text).messages
    assert (message.line, message.is_error) == (line, True)
    assert words in message.text


def test_lines_are_those_of_the_file_in_a_later_document_and_inside_a_list():
    item = textwrap.indent(with_trainer("resouces: {}"), "  ")[2:]
    contents = read(f"{PYTORCH}---\napiVersion: v1\nkind: List\nitems:\n- {item}")
    assert [message.line for message in contents.messages] == [35]


def test_a_flood_of_mistakes_is_cut_short():
    contents = read(with_trainer("\n".join(f"field{n}: 1" for n in range(1000))))
    assert len(contents.errors) == MAX_MESSAGES + 1


@pytest.mark.parametrize(
    "value",
    [
        "8675309",
        "[8675309]",
        "*8675309",
        "\u201c8675309\u201d",
        '"8675309',
        "@8675309",
        "a: 8675309",
    ],
)
def test_no_message_shows_a_secret_s_value(value):
    messages = read(f"{SECRET}  pin: {value}\n").messages
    assert messages
    assert "8675309" not in str(messages)


def test_other_objects_come_with_their_data_as_text():
    (secret,) = read(f"{SECRET}  pin: 0042\n  empty:\n---\n{PYTORCH}").others
    assert secret["stringData"] == {"pin": "0042", "empty": ""}
