"""The permissions of replaced files, and Parquet pages that exceed the memory budget."""

import os
import re
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kpca

MODEL = kpca.PCA(1).fit(np.eye(3))
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"

# user::rw-, user:4321:rw-, group::---, mask::rw-, other::---, in the kernel's version 2 layout.
ACL_ENTRIES = [(0x01, 6, -1), (0x02, 6, 4321), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ACL_ENTRIES)

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux ACL attributes")
requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="assigns files to other users"
)


def get_permissions(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def create_file(path, user_id, group_id, mode):
    path.touch()
    os.chown(path, user_id, group_id)
    path.chmod(mode)


def set_acl(path, attribute):
    try:
        os.setxattr(path, attribute, ACL)
    except OSError as error:
        pytest.skip(f"the file system has no ACLs: {error}")


@requires_root
def test_replaced_file_keeps_owner_group_and_mode(tmp_path):
    path = tmp_path / "m.kpca"
    create_file(path, 1234, 5678, 0o640)
    MODEL.save(path)
    assert get_permissions(path) == (1234, 5678, 0o640)
    assert path.stat().st_size > 0


@requires_root
@pytest.mark.parametrize(("old_mode", "new_mode"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_group_that_cannot_be_kept_gives_no_access_to_another(old_mode, new_mode):
    # The parent of tmp_path is closed to other users.
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, 1234, 1234)
        path = Path(directory, "m.kpca")
        create_file(path, 1234, 5678, old_mode)
        os.seteuid(1234)
        try:
            MODEL.save(path)
        finally:
            os.seteuid(0)
        assert get_permissions(path) == (1234, os.getegid(), new_mode)


@requires_linux
def test_replaced_file_keeps_its_acl(tmp_path):
    path = tmp_path / "m.kpca"
    path.touch()
    set_acl(path, ACCESS_ACL)
    MODEL.save(path)
    assert os.getxattr(path, ACCESS_ACL) == ACL


@requires_linux
def test_replaced_file_does_not_inherit_the_default_acl(tmp_path):
    path = tmp_path / "m.kpca"
    path.touch()
    set_acl(tmp_path, DEFAULT_ACL)
    MODEL.save(path)
    assert ACCESS_ACL not in os.listxattr(path)


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_parquet_page_beyond_the_budget_is_rejected_with_a_sufficient_one(
    command, tmp_path, use_dictionary
):
    notes = [f"n{row}".ljust(20_000, "x") for row in range(400)]
    table = pa.table({"note": notes, "a": np.arange(400) % 7, "b": np.arange(400) % 11})
    page_limits = {"data_page_size": 1 << 30, "dictionary_pagesize_limit": 1 << 30}
    source, result = tmp_path / "t.parquet", tmp_path / "s.parquet"
    pq.write_table(table, source, compression="zstd", use_dictionary=use_dictionary, **page_limits)
    arguments = [command, "fit", source, "--kernel", "linear", "-o", result, "--max-memory"]
    rejected = subprocess.run([*arguments, "4MB"], capture_output=True, text=True, check=False)
    megabytes = int(re.search(r"pages.* use --max-memory (\d+)MB", rejected.stderr)[1])
    assert 8 < megabytes < 32
    subprocess.run([*arguments, f"{megabytes}MB"], check=True)
    assert pq.read_table(result)["note"].to_pylist() == notes
