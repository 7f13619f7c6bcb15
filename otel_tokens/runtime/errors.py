"""The error for a setting that cannot be used."""


class ConfigurationError(ValueError):
    """An option, a variable or a price file cannot be used.

    `setting` is the option or variable at fault, as the user spelt it, and `problem` says what is wrong with it.
    """

    def __init__(self, problem: str, setting: str = "") -> None:
        super().__init__(f"{setting}: {problem}" if setting else problem)
        self.problem, self.setting = problem, setting
