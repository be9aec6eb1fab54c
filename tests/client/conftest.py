import pytest

from mcpgen.runtime.client import client, eras


@pytest.fixture(autouse=True)
def fresh_era_memory(monkeypatch):
    """Ports are used again, by servers of another era."""
    monkeypatch.setattr(client, "THIS_PROCESS", eras.EraMemory())
