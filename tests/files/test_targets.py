import pytest

import automodels as am
from automodels.files.targets import read_targets


def test_an_invalid_cell_of_a_used_covariate_is_an_error(tmp_path):
    (tmp_path / "rain.csv").write_text("date,A,B,C\n2000-01-01,0,1,2\n2000-01-02,3,0,1\n")
    (tmp_path / "sites.csv").write_text("id,x,y,elevation\nA,0,0,5\nB,1,0,7\nC,0,1,9\n")
    path = tmp_path / "targets.csv"
    source = am.open_source(tmp_path / "rain.csv", coordinates=tmp_path / "sites.csv")
    path.write_text("id,x,y,elevation\nD,0.5,0.5,457.2\nE,1,1,1467\n")
    assert read_targets(path, source).elevation.values.tolist() == [457.2, 1467]
    path.write_text("id,x,y,elevation\nD,0.5,0.5,457.2\nE,1,1,1 467\n")
    with pytest.raises(am.InputError, match="elevation"):
        read_targets(path, source)
