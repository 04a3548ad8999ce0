"""WAL files that the last primary may have archived after its last word. This reads no file.

The usual `archive_command` refuses a file that it has, and the archiver would then never go on.
But a broken archive refuses too. So a file is given up only after it has been refused, a later one
taken, it refused again, and a later one taken again.
"""

from dataclasses import dataclass, field


@dataclass
class Doubts:
    """`aside` are kept from the archiver for now. `refused` have been there once before."""

    names: list[str] = field(default_factory=list)
    aside: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def handle_failure(self, name: str) -> list[str]:
        """The archiver keeps failing on this file. Returns those that it must be offered again."""
        if name in self.names:
            self.aside.append(name)
            return []
        again, self.aside, self.refused = self.aside, [], []
        return again

    def handle_success(self) -> tuple[list[str], list[str]]:
        """It has stored a whole segment. Returns the files to offer again, and those given up."""
        again = [it for it in self.aside if it not in self.refused]
        given_up = [it for it in self.aside if it in self.refused]
        self.names = [it for it in self.names if it not in given_up]
        self.refused, self.aside = self.refused + again, []
        return again, given_up
