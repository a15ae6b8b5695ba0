"""The globs by which a zones file says which sources belong to a camera."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

_WILDCARD = re.compile(r"[*?]+|\[[^]]*\]")


@dataclass(frozen=True)
class SourceGlob:
    """Matches, in any letter case, a whole source or its end; without wildcards, also a folder or a name's stem."""

    text: str

    @cached_property
    def _glob(self) -> str:
        return self.text.lower().removeprefix("./").removeprefix("**/").replace("**/", "*").rstrip("/")

    @cached_property
    def _longest_literal(self) -> str:
        return max(_WILDCARD.split(self._glob), key=len)

    def matches(self, source: str, camera: str | None = None) -> bool:
        """camera: the name that a pattern read from the key, if any."""
        glob, source = self._glob, source.lower()
        if self._longest_literal not in source:
            return False
        if camera is not None and glob.isdigit():  # Camera 06 is not the folder of June.
            return glob == camera
        bounded = f"/{glob.lstrip('/')}/"
        if bounded in f"/{source}/" or f"{source.rpartition('.')[0]}/".endswith(bounded):
            return True
        if fnmatchcase(source, glob) or (camera is not None and fnmatchcase(camera.lower(), glob)):
            return True
        # The first part stays within one folder or file name, or `a*.jpg` would match /home/alice/x.jpg.
        first, _, rest = glob.partition("/")
        parts = source.split("/")
        return any(
            fnmatchcase(part, first) and fnmatchcase("/".join(parts[i + 1 :]), rest) for i, part in enumerate(parts)
        )

    @cached_property
    def name(self) -> str | None:
        """A camera's name: `gate` for `*/gate/*.mp4`, and None for `*.mp4`."""
        pieces = [piece for piece in _WILDCARD.split(self.text) if not re.fullmatch(r"\.\w*|/*", piece)]
        return "/".join(piece.removeprefix("./").strip("/_- ") for piece in pieces).rstrip(".") or None
