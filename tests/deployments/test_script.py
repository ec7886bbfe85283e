import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tuner.core.errors import BadInput
from tuner.deployments import read_command


@pytest.mark.parametrize(
    "text",
    [
        "llama-server -m a.gguf -c 512",
        "$ llama-server -m a.gguf \\\n>   -c 512",
        "me@box:~/llm$ llama-server -m a.gguf -c 512",
        "```bash\nllama-server -m a.gguf \\ \r\n  -c 512\n```",
        "llama-server\n  -m a.gguf\n  -c 512",
        "llama-server -m a.gguf \\\n  # -c 9 \\\n  -c 512",
        "llama-server \\ -m a.gguf \\ -c 512",
        "nohup llama-server -m a.gguf -c 512 > 'my log' 2>&1 &",
        "exec env llama-server -m a.gguf -c 512 |& tee log  # it's fast",
        "N=512; llama-server -m \u201ca.gguf\u201d -c ${N} $NOT_SET_ANYWHERE",
        "F=/x/a.gguf; llama-server -m ${F##*/} -c ${NOT_SET_ANYWHERE:-512}",
        "llama-server \u2013m \u2018a.gguf\u2019\u200b \u2212c\xa0512",
        "bash -lc 'llama-server -m a.gguf -c 512'",
        "llama-server --version && llama-server -m a.gguf -c 512",
        "llama-server -m a.gguf ^\r\n -c 512",
        "PS C:\\llm> llama-server -m a.gguf `\n -c 512",
        "PS C:\\llm> llama-server `\r\n>>   -m a.gguf `\r\n>>   -c 512\r\n>>",
        "C:\\llm>llama-server -m a.gguf ^\nMore? -c 512",
        "llama-server -m a.gguf -c 512 \\\n>> log",
    ],
)
def test_a_command_reads_the_same_however_it_is_pasted(text):
    server = read_command(text)
    assert (server.program, server.argv) == (("llama-server",), ("-m", "a.gguf", "-c", "512"))


@pytest.mark.parametrize(
    "text",
    [
        r'"C:\My Tools\llama-server.exe" -m D:\gguf\new\a.gguf --chat-template-kwargs "{\"a\": 1}"',
        r"""& 'C:\My Tools\llama-server.exe' -m D:\gguf\new\a.gguf --chat-template-kwargs '{"a": 1}'""",
        'set DIR=D:\\gguf\nstart "" /B "C:\\My Tools\\llama-server.exe" -m "%dir%\\new\\a.gguf" '
        r'--chat-template-kwargs "{\"a\": 1}"',
    ],
)
def test_windows_paths_keep_their_backslashes(text):
    server = read_command(text)
    assert server.program == (r"C:\My Tools\llama-server.exe",)
    assert server.flags == {"--model": r"D:\gguf\new\a.gguf", "--chat-template-kwargs": '{"a": 1}'}


@pytest.mark.parametrize("text", ["set n=1\nset N=2\nllama-server -c %n%", "$n = 1\n$N = 2\nllama-server -c $n"])
def test_on_windows_a_name_is_one_variable_in_any_case(text):
    assert read_command(text).argv == ("-c", "2")


def test_percent_signs_in_single_quotes_do_not_make_a_batch_file():
    assert read_command("llama-server --alias '%a%'").argv == ("--alias", "%a%")


def test_variables_become_flags_that_the_command_line_beats():
    server = read_command("GGML_X=1 LLAMA_ARG_UBATCH=64 LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_MMAP=0 llama-server -c 2")
    assert server.flags == {"--ubatch-size": "64", "--ctx-size": "2", "--no-mmap": True}
    assert server.env == {"GGML_X": "1"}


def test_a_negative_variable_switches_a_flag_off():
    assert read_command("LLAMA_ARG_NO_MMAP=0 llama-server").flags == {"--no-mmap": True}


def test_functions_cases_and_products_are_followed():
    script = """
        unused() { llama-server -c 1; }
        function serve {
          local size=$1; shift
          llama-server -c $((size * 1024)) -ctk $CACHE "$@"
        }
        CACHE=f16
        case "${NOT_SET_ANYWHERE:-small}" in
          large) CACHE=f32 ;;
          tiny | sm*) CACHE=q4_0 ;;
          *) CACHE=q8_0 ;;
        esac
        while true; do case $1 in --cache) CACHE=$2;; esac; done
        serve 32 --mlock
    """
    assert read_command(script).argv == ("-c", "32768", "-ctk", "q4_0", "--mlock")


SCOPES = {
    "(N=2)": 1,
    "( N=2; export N ) && true": 1,
    "(\n  (N=3)\n  N=2\n) > /dev/null": 1,
    "(unset N; set -a; cd /)": 1,
    "X=$(N=2; echo) Y=`N=3`": 1,
    'X=$(echo ")"; N=2; echo)': 1,
    "X=$(case a in a) N=2;; b) N=3;; esac; N=4; echo)": 1,
    "cat <(N=2)": 1,
    "N=2 | cat": 1,
    "echo |\n  N=2": 1,
    "echo a | while read X; do N=2; done": 1,
    "for X in a; do N=2; done | cat": 1,
    "{ N=2; } 2>&1 | cat": 1,
    "if true; then N=2; fi | cat": 1,
    "case a in a) N=2 ;; esac | cat": 1,
    "case a\nin\n a) N=2 ;;\n b) N=3 ;;\nesac": 2,
    "typeset N=2": 2,
    "case a in (a) (N=2) ;; esac": 1,
    "N=2 && true &": 1,
    "{ N=2; } &": 1,
    "f() { N=2; }; f | cat": 1,
    "f() ( N=2 ); f": 1,
    "f() { local N=2; }; f": 1,
    "f() { true; }; N=2 f": 1,
    "f() { true; }; (f() { N=2; }); f": 1,
    "(eval N=2; true ${M:=2}); N=${M:-1}": 1,
    "false && { true; N=2; }": 1,
    "(false) && N=2": 1,
    "{ N=2; }": 2,
    "(N=3) && N=2": 2,
    "true | cat; N=2; true &": 2,
    "if (true); then N=2; fi": 2,
    "for ((i = 0; i < 1; i++)); do N=2; done": 2,
    "case a in\n  (b | a) true | cat\n    N=2\n    ;;\n  *) N=3\nesac": 2,
    "function f() {\n  (N=3)\n  N=2\n}\nf": 2,
    "g() { N=2; }; f() { local X; g; }; f": 2,
}


@pytest.mark.parametrize(("script", "value"), SCOPES.items())
def test_a_variable_stays_in_its_subshell_or_function(script, value):
    server = read_command(f"N=1\n{script}\nllama-server -c $N")
    assert (server.argv, server.env, server.cwd) == (("-c", str(value)), {}, None)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_agrees_on_those_scopes():
    script = "".join(f"(N=1\n{one}\necho $N)\n" for one in SCOPES)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == list(SCOPES.values())


def test_a_server_in_a_subshell_sees_what_was_set_there():
    server = read_command("N=1; (cd /srv; N=2; export GGML_X=1; llama-server -c $N | tee log) &")
    assert (server.argv, server.env, server.cwd) == (("-c", "2"), {"GGML_X": "1"}, Path("/srv"))


def test_spec_type_adds_up_and_a_switch_cancels_its_opposite():
    flags = read_command("--spec-type ngram-mod --no-mmap --spec-type none --mmap").flags
    assert flags == {"--spec-type": "ngram-mod,none", "--mmap": True}


def test_a_prefix_stays_with_the_program_and_the_environment_is_expanded(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a b")
    monkeypatch.setenv("WEIGHTS", "w x.gguf")
    server = read_command('cd /srv && taskset -c 0-7 ~/llama-server -m "$WEIGHTS"')
    assert server.program == ("taskset", "-c", "0-7", "/home/a b/llama-server")
    assert (server.argv, server.cwd) == (("-m", "w x.gguf"), Path("/srv"))


def test_a_wrapper_of_any_name_is_the_program():
    assert read_command("./go.sh --port 1").program == ("./go.sh",)


def test_docker_options_are_told_from_the_servers():
    server = read_command("sudo docker run -dit -m 2g -v /data:/w:ro -eGGML_X=1 --name=owl an/image:1 -m /w/a.gguf")
    assert (server.name, server.image, server.program, server.argv) == ("owl", "an/image:1", (), ("-m", "/w/a.gguf"))
    assert (server.mounts, server.memory_limit_bytes, server.env) == ({"/w": "/data"}, 2**31, {"GGML_X": "1"})


def test_flags_that_a_comment_swallows_in_a_joined_line_are_named():
    assert read_command("llama-server -c 8 # context -ctk q8_0 -t 1\n").notes[0].endswith("dropped: -ctk, -t.")
    assert not read_command("llama-server -c 8 --alias 'a # -t' # context").notes


def test_nothing_is_executed(tmp_path):
    with pytest.raises(BadInput, match=r"uses \$\(touch"):
        read_command(f"touch {tmp_path}/a; llama-server -t $(touch {tmp_path}/b)")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no server"),
        ("llama-server -m 'a.gguf", "never closed"),
        ("llama-server -m $NOT_SET_ANYWHERE -c 1", "NOT_SET_ANYWHERE"),
        ("llama-server -m a.gguf & llama-server -m b.gguf", "2 servers"),
        ("docker run --rm", "no image"),
        pytest.param("( " * 51, "over 50 deep", id="subshells"),
        pytest.param("a;" * 100_001, "over 100,000 commands", id="commands"),
        pytest.param("".join(f"A{number}=1;" for number in range(10_001)), "over 10,000 variables", id="variables"),
    ],
)
def test_a_command_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_command(text)


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=["C"]), max_size=30))
@example("%0%")
@example("a \u201cb\u201d \u2013c \\ -d")
def test_any_quoted_value_comes_through(value):
    assert read_command(f"/bin/llama-server --alias {shlex.quote(value)}").argv == ("--alias", value)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [
                *"$%{}()[]'\"`^\\;&|<>=#!@ \n",
                "a",
                "-c",
                "if ",
                "sh ",
                "case a in ",
                "esac",
                "function ",
                "shift ",
                "eval ",
                "set ",
                "llama-server ",
            ]
        )
    )
)
def test_no_text_ends_in_a_traceback(pieces):
    try:
        server = read_command("".join(pieces))
    except BadInput as error:
        assert error.remedy
    else:
        assert server.program or server.argv
