"""How a sharding is written in JSON."""

from typing import NamedTuple

from prejit.sharding.spec import Mesh, Shape, Sharding, Spec


class StoredSharding(NamedTuple):
    """A sharding in a compact form. In full it has a number for every device."""

    mesh: Mesh | None = None
    spec: Spec | None = None
    replicas: int = 0
    tiles: Shape = ()
    holdings: tuple[int, ...] = ()

    @classmethod
    def of(cls, sharding: Sharding) -> "StoredSharding":
        """The shortest form of a sharding."""
        if sharding.mesh is not None and sharding.spec is not None:
            return cls(sharding.mesh, sharding.spec)
        if sharding.is_replicated:
            return cls(replicas=sharding.device_count, tiles=sharding.tiles)
        return cls(sharding.mesh, tiles=sharding.tiles, holdings=sharding.holdings)

    def restore(self) -> Sharding:
        """The sharding in full."""
        if self.mesh is not None and self.spec is not None:
            return Sharding.from_spec(self.mesh, self.spec)
        if self.replicas:
            return Sharding.replicated(len(self.tiles), self.replicas)
        return Sharding(self.tiles, self.holdings, self.mesh)
