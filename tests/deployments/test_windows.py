import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.deployments.shapes import save
from tuner.core.errors import BadInput
from tuner.deployments import read_deployment

POWERSHELL = {
    "join-path": r"""
        $root = Split-Path -Parent $MyInvocation.MyCommand.Path
        $exe = Join-Path -Path (Join-Path $root bin) -ChildPath 'llama-server.exe'
        $Args = @('-m', 'a.gguf')
        $Args += '-c'
        $Args += 7
        & $exe @Args 2>&1 | Tee-Object -FilePath "my log"
    """,
    "start-process": r"""
        $list = '-m', 'a.gguf'
        $p = Start-Process -WindowStyle Hidden -FilePath 'C:\my llm\llama-server.exe' -Wait `
            -ArgumentList ($list + @('-c', 7)) -RedirectStandardOutput log -PassThru
    """,
    "one-string": r"""$m = 'a.gguf'; Start-Process llama-server.exe "-m `"$($m)`" -c 7" -NoNewWindow""",
    "parameters": """
        <# Starts the server. #>
        [CmdletBinding()]
        param(
            [Parameter(Mandatory = $false)][string]$Model = "a.gguf",  # the file
            [ValidateRange(0, 9)]
            [int]$Window = 0,
            [switch]$Big
        )
        if (-not (Test-Path $Model)) { Write-Error "it's missing"; exit 1 }
        if ($Big -or $Window) { $c = 1 }
        elseif (!$Big -and ($Model -eq 'A.GGUF')) { $c = 7 }
        else { $c = 2 }
        try { llama-server -m $Model -c $c } catch { llama-server -c 3 }
    """,
    "values-of-blocks": """
        $answer = Read-Host 'Size'
        $size = if ($env:SIZE) { $env:SIZE } elseif ($answer) { $answer } else { 'small' }
        $c = switch ($size) { 'big' { 1 } 'small' { 7 } default { 2 } }
        llama-server -m a.gguf -c $c
    """,
    "functions": """
        function Unused { llama-server -c 1 }
        function Start-Llm([string]$Model, [int]$Window = 1) { llama-server -m $Model -c $Window }
        start-llm a.gguf -Window 7
    """,
    "list": """
        $list = [System.Collections.Generic.List[string]]::new()
        $list.AddRange(@(
            '-m'
            'a.gguf'
        ))
        [void]$list.Add('-c'); $list.Add(7) | Out-Null
        Start-Process llama-server -ArgumentList ($list -join ' ')
    """,
}
BATCH = {
    "blocks": 'if "%1"=="big" (\n set C=1\n) else if not defined C (\n set "C=7"\n) else (\n set C=2\n)',
    "one-line": "set N=3\nif %N% GTR 4 (set C=1) else (set C=7)\nif /i A==b echo no & set C=2",
    "guard": "set C=7\nif not exist a.gguf (\n echo Get it (first)\n exit /b 1\n)\nset /p C=Context: \n:again",
}


@pytest.mark.parametrize("case", POWERSHELL)
def test_a_powershell_script_is_read_as_if_started_without_arguments(case, tmp_path):
    server = read_deployment(save(tmp_path, {"a.ps1": POWERSHELL[case]}))
    assert server.argv == ("-m", "a.gguf", "-c", "7")
    assert [program.rpartition("\\")[2].removesuffix(".exe") for program in server.program] == ["llama-server"]


@pytest.mark.parametrize("case", BATCH)
def test_a_batch_files_conditions_are_followed(case, tmp_path):
    assert read_deployment(save(tmp_path, {"a.bat": f"{BATCH[case]}\nllama-server -c %C%"})).argv == ("-c", "7")


def test_a_value_that_a_goto_may_skip_is_not_guessed(tmp_path):
    script = 'if "%1"=="big" goto big\nset C=1\ngoto run\n:big\nset C=2\n:run\nllama-server -c %C%'
    assert read_deployment(save(tmp_path, {"a.bat": script})).unresolved == ("$(C, after a goto)",)


def test_a_windows_command_in_yaml_keeps_its_backslashes_and_escaped_quotes(tmp_path):
    config = r"""
        models:
          owl:
            cmd: >
              C:\llm\llama-server.exe -m "C:\my llm\a.gguf" --chat-template-kwargs "{\"a\": false}"
    """
    flags = read_deployment(save(tmp_path, {"a.yaml": config})).flags
    assert flags == {"--model": r"C:\my llm\a.gguf", "--chat-template-kwargs": '{"a": false}'}


WORDS = "if else elseif switch function param foreach for do try Start-Process Join-Path set not defined -not -and -eq"
PIECES = [*"$%{}()[]'\"`^;&|>=+,!@: \n", "$a", "@(", "==", "llama-server ", *(f"{word} " for word in WORDS.split())]


@pytest.mark.parametrize("name", ["a.ps1", "a.bat"])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(pieces=st.lists(st.sampled_from(PIECES)))
def test_no_text_ends_in_a_traceback(name, tmp_path_factory, pieces):
    try:
        server = read_deployment(save(tmp_path_factory.getbasetemp(), {name: "".join(pieces)}))
    except BadInput as error:
        assert error.remedy
    else:
        assert server.program
