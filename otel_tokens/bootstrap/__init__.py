"""What a Python process or a bundler loads by itself, without the app importing us."""


def pyinstaller_hooks() -> list[str]:
    return list(__path__)
