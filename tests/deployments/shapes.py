"""One small deployment in each shape. All of them run the same server, with the flags in FLAGS."""

from textwrap import dedent

FLAGS = {
    "--model": "/w/tiny.gguf",
    "--ctx-size": "6144",
    "--batch-size": "640",
    "--ubatch-size": "640",
    "--cache-type-k": "q8_0",
    "--cache-type-v": "q8_0",
    "--mlock": True,
}
CHART = "apiVersion: v2\nname: owl\nversion: 0.3.9\nappVersion: b9222\n"
POD = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: owl
spec:
  template:
    spec:
      containers:
        - name: proxy
          image: example.org/proxy:1
          args: ["--port", "6144"]
        - name: llm
          image: example.org/llama.cpp:server
"""


def pod(container):
    return POD + "".join(f"          {line}\n" for line in dedent(container).splitlines())


def config_map(data):
    return "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: knobs\ndata:\n" + data


# The first file of each is the one to hand to the tuner.
SHAPES = {
    "manifest": {
        "owl.yaml": pod("""\
            args:
              - -m
              - /w/$(FILE)
              # was: --ctx-size 2048
              - --ctx-size
              - $(WINDOW)
              - -b
              - &size "640"  # the same for both
              - -ub
              - *size
              - --mlock
            envFrom:
              - configMapRef: {name: knobs}
            env:
              - name: LLAMA_ARG_CACHE_TYPE_K
                value: q8_0
            """)
        + config_map(
            '  FILE: tiny.gguf\n  WINDOW: "6144"\n  LLAMA_ARG_CACHE_TYPE_K: f16\n  LLAMA_ARG_CACHE_TYPE_V: q8_0\n'
        )
    },
    "flow-list": {
        "owl.yaml": pod("""\
            args: ["--mlock", "-m", "/w/tiny.gguf", "-c", "6144",
                   "-b", "640", "-ub", "640", "-ctk", "q8_0", "-ctv", "q8_0"]
            """)
    },
    "helm-release": {
        "release.yaml": """\
            apiVersion: helm.toolkit.fluxcd.io/v2
            kind: HelmRelease
            metadata:
              name: &app owl
            spec:
              values:
                controllers:
                  *app :
                    containers:
                      app:
                        image: {repository: example.org/llama.cpp, tag: server}
                        env:
                          LLAMA_ARG_MODEL: /w/tiny.gguf
                          LLAMA_ARG_CTX_SIZE: 6144
                          LLAMA_ARG_BATCH: 640
                          LLAMA_ARG_UBATCH: 640
                          LLAMA_ARG_CACHE_TYPE_K: &cache q8_0
                          LLAMA_ARG_CACHE_TYPE_V: *cache
                          LLAMA_ARG_MLOCK: true
            """
    },
    "compose": {
        "compose.yaml": """\
            services:
              owl:
                image: example.org/llama.cpp:server
                environment:
                  LLAMA_ARG_MLOCK: "1"
                command: -m /w/tiny.gguf -c ${WINDOW:-512} -b 640 -ub ${STEP:-640} -ctk ${KV} -ctv $KV
            """,
        ".env": "KV=q8_0\nWINDOW='6144'  # enough\n",
    },
    "docker-run": {
        "run.sh": """\
            docker run --rm --gpus all -m 4g \\
              -e LLAMA_ARG_CACHE_TYPE_K=q8_0 -e LLAMA_ARG_CACHE_TYPE_V=q8_0 \\
              example.org/llama.cpp:server \\
              -m /w/tiny.gguf -c 6144 -b 640 -ub 640 \\
              --mlock
            """
    },
    "llama-swap": {
        "swap.yaml": """\
            macros:
              cache: -ctk q8_0 -ctv q8_0
              window: 6144
            models:
              owl:
                cmd: |
                  llama-server -m /w/tiny.gguf
                  # -c 99
                  -c ${window} ${cache}
                  -b 640 -ub 640 --mlock
            """
    },
    "router": {
        "presets.ini": """\
            version = 1
            [*]
            ctx-size = 512
            ctk = q8_0
            LLAMA_ARG_CACHE_TYPE_V = q8_0

            [owl]
            model = /w/tiny.gguf
            c = 6144 ; enough
            b = 640
            ubatch-size = 640
            mlock = on
            load-on-startup = true
            """
    },
    "systemd": {
        "owl.service": """\
            [Service]
            Environment="LLAMA_ARG_BATCH=640" "CACHE=-ctk q8_0 -ctv q8_0"
            EnvironmentFile=-owl.env
            ExecStart=/opt/none/llama-server -m /w/tiny.gguf \\
                -c ${WINDOW} $CACHE \\
                -ub 640 --mlock
            """,
        "owl.env": "WINDOW=6144\n",
    },
    "quadlet": {
        "owl.container": """\
            [Container]
            Image=example.org/llama.cpp:server
            Environment=LLAMA_ARG_BATCH=640
            EnvironmentFile=owl.env
            PodmanArgs=--memory 4g
            Exec=-m /w/tiny.gguf -ctk q8_0 -ctv q8_0 \\
                -ub 640 --mlock

            [Service]
            Restart=always
            """,
        "owl.env": "LLAMA_ARG_CTX_SIZE=6144\n",
    },
    "dockerfile": {
        "Dockerfile": """\
            ARG TAG=server
            FROM example.org/llama.cpp:${TAG}
            ARG WINDOW=6144
            ENV LLAMA_ARG_CTX_SIZE=$WINDOW \\
                LLAMA_ARG_BATCH=640
            # CMD ["-c", "2048"]
            CMD ["-m", "/w/tiny.gguf", "-ub", "640", \\
                 "-ctk", "q8_0", "-ctv", "q8_0", "--mlock"]
            """
    },
    "shell-array": {
        "owl.sh": """\
            #!/bin/bash
            source "$(dirname "$0")/owl.conf"
            SIZE=640
            ARGS=(
              -m /w/tiny.gguf  # don't move it
              -c "${WINDOW:-512}"
              -b $SIZE -ub $SIZE
            )
            if [ "$CACHE" = small ]; then
              ARGS+=(-ctk q8_0 -ctv q8_0)
            else
              ARGS+=(-ctk f16 -ctv f16)
            fi
            [ -n "$DEBUG" ] && ARGS+=(--verbose)
            exec /opt/none/llama-server "${ARGS[@]}" --mlock $MORE "$@" >>log 2>&1
            """,
        "owl.conf": "WINDOW=6144\nCACHE=small\n",
    },
    "batch": {
        "owl.bat": """\
            @echo off
            REM it's "-c 2048" on the laptop
            set "WINDOW=6144"
            set LLAMA_ARG_BATCH=640
            "C:\\Program Files\\llama\\llama-server.exe" ^
              -m /w/tiny.gguf -c %WINDOW% ^
              -ub 640 -ctk q8_0 -ctv q8_0 ^
              --mlock
            pause
            """
    },
    "powershell": {
        "owl.ps1": """\
            $env:LLAMA_ARG_BATCH = "640"
            $Window = 6144
            $more = @(
              "-ctk", "q8_0",
              "-ctv", "q8_0"
            )
            & 'C:\\llama\\llama-server.exe' -m /w/tiny.gguf `
              -c $window -ub 640 --mlock @more
            """
    },
    "chart-values": {
        "values.yaml": """\
            window: 6144  # tokens
            step: 640
            cache: q8_0
            lock: true
            extraArgs:
              # - --verbose
            """,
        "Chart.yaml": CHART,
        "templates/pod.yaml": pod("""\
            args:
              - --model
              - /w/tiny.gguf
              - --ctx-size
              - {{ .Values.window | quote }}
              - --batch-size
              - "640"
              - --ubatch-size
              - {{ .Values.step | quote }}
              - --cache-type-k
              - {{ .Values.cache }}
              - --cache-type-v
              - {{ .Values.cache }}
              {{- if .Values.lock }}
              - --mlock
              {{- end }}
              {{- range .Values.extraArgs }}
              - {{ . | quote }}
              {{- end }}
            """),
    },
    "chart-script": {
        "Chart.yaml": CHART,
        "templates/pod.yaml": pod("""\
            command: [sh, -c]
            args:
              - |
                test -s /w/tiny.gguf || wget -c -O /w/tiny.gguf "$URL"
                exec llama-server -m /w/tiny.gguf \\
                  -c "${WINDOW:-512}" -b 640 -ub 640 \\
                  -ctk q8_0 -ctv q8_0 --mlock
            envFrom:
              - configMapRef: {name: knobs}
            env:
              - {name: HF_TOKEN, value: "{{ .Values.site.token }}"}
            """)
        + config_map('  WINDOW: "6144"\n'),
    },
}


def save(folder, files, encode=str.encode):
    """Returns the path of the first file."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(dedent(text)))
    return str(folder / next(iter(files)))


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
