"""The `cachegate` command, pointed at a running gateway."""

import json
import shlex

from click.testing import CliRunner

from cachegate.cli import main


class Terminal:
    def __init__(self, url, key, **environment):
        self.environment = {"CACHEGATE_URL": url, "CACHEGATE_KEY": key, **environment}

    def __call__(self, line, *more, exit_code=0):
        """Both streams together. Colour is on, because click would otherwise strip escapes that slipped through."""
        arguments = [*shlex.split(line), *map(str, more)]
        result = CliRunner().invoke(main, arguments, env=self.environment, catch_exceptions=False, color=True)
        assert result.exit_code == exit_code, result.output
        return result.output

    def json(self, line, *more):
        return json.loads(self(line, *more, "--json"))

    def rows(self, line, *more, exit_code=0):
        return [" ".join(row.split()) for row in self(line, *more, exit_code=exit_code).splitlines()]
