"""What a study's folder and a site's have in common: a private place, and one file of settings."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import BFSRError
from ..results.files import keep_private, replacing

HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"
AUTHORITY, AUTHORITY_KEY = "ca.crt", "ca.key"
CERTIFICATE, CERTIFICATE_KEY = "server.crt", "server.key"
VERSION_HEADER = "bfsr-version"  # of a node's calls, and of nginx's answers to them


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")
    file: ClassVar[str]
    format_version: Literal[1] = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((path := folder / cls.file).read_bytes())
        except OSError as error:
            command = f"bfsr {cls.file.removesuffix('.json')} init"
            raise BFSRError(
                f"Cannot read {path}: {error.strerror}. `{command}` makes it."
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise BFSRError(f"In {path}, {key}: {first['msg']}.") from None

    def write(self, folder: Path) -> None:
        with replacing(folder / self.file) as partial:
            partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def make_private(folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BFSRError(f"{folder} is not empty. Name a new folder, so that no key is lost.")
    except OSError as error:
        raise BFSRError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    keep_private(folder)
