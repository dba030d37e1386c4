"""A fixture that writes a table and reads it back."""

import pytest

from automodels.files import read_data


@pytest.fixture
def read(tmp_path):
    def read_text(text, stations=None, gal=None, **arguments):
        for name, content in {"coordinates": stations, "neighbors": gal}.items():
            if content is not None:
                arguments[name] = tmp_path / name
                arguments[name].write_text(content)
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_data(path, **arguments)

    return read_text
