import pytest

import softcann as sc
from softcann.capi.codes import Code


@pytest.mark.parametrize("status", sc.Status)
def test_every_status_is_explained_by_number_and_by_name(softcann, status):
    (entry,) = softcann("explain", status.value, "--json").json
    assert (entry["code"], entry["name"]) == (str(status.value), status.name)
    assert softcann("explain", status.name.lower(), "--json").json == [entry]


def test_the_text_has_all_that_the_json_has(softcann):
    (entry,) = softcann("explain", 161001, "--json").json
    words = softcann("explain", 161001).words
    assert entry["causes"]
    for text in (entry["meaning"], *(text for cause in entry["causes"] for text in cause.values())):
        assert text in words


def test_a_line_from_a_log(softcann):
    line = "call aclnnCast failed on npu:0, detail:EZ1001: [PID: 1561103] error code is 161002. EZ1001"
    for arguments in ([line], line.split()):
        assert [entry["code"] for entry in softcann("explain", *arguments, "--json").json] == [
            "EZ1001",
            "161002",
        ]


def test_runtime_errors_have_the_names_of_the_c_library(softcann):
    entries = [entry for entry in softcann("explain", "--json").json if entry["name"].startswith("ACL_")]
    assert entries
    assert [entry["name"] for entry in entries] == [Code(int(entry["code"])).name for entry in entries]


def test_the_list(softcann):
    assert "161002 ACLNN_ERR_PARAM_INVALID 561103 ACLNN_ERR_INNER_NULLPTR" in softcann("explain").words


def test_an_unknown_status(softcann):
    assert "'[/b]42' holds no status" in softcann("explain", "[/b]42", status=1).err
