# Sourced by the shell that a container starts with. "$@" is the user's command.
# This either replaces the shell with the supervisor, or returns, and the shell runs the command.
# It must work in dash, BusyBox and bash, also under `set -eu`.

# Python changes how some signals are handled, and a shell may clear the mask at its first fork.
drawbar_read_signals() {
    while read -r drawbar_key drawbar_value; do
        case $drawbar_key in
            SigBlk:) drawbar_blocked=$drawbar_value ;;
            SigIgn:) drawbar_ignored=$drawbar_value; return 0 ;;
        esac
    done < /proc/self/status
}

# Finds a Python that can run the supervisor. The trial run prints how the shell has changed the
# environment, which can be read only while the shell is still there.
drawbar_find_python() {
    case ${1:-} in
        */python* | */torchrun) drawbar_python=${1%/*}/python3 ;;
        *) drawbar_python=/opt/conda/bin/python3 ;;
    esac
    for drawbar_python in python3 python "$drawbar_python" /usr/bin/python3; do
        command -v "$drawbar_python" > /dev/null || continue
        drawbar_changes=$(exec "$drawbar_python" -I -S "$drawbar_main" try $$ < /dev/null) || continue
        case $drawbar_changes in changes:*) return 0 ;; esac
    done
    return 1
}

# Runs the command with no supervisor. Some shells drop variables with names such as `a.b`.
drawbar_run_plain() {
    drawbar_names=' '
    drawbar_count=$#
    # One variable on each line, with \001 for a line break of its own.
    drawbar_all=$({ tr '\000\n' '\n\001' < /proc/$$/environ; } 2> /dev/null) || return 0
    case $1 in *=*) return 0 ;; esac
    command -v "$1" > /dev/null && command -v env > /dev/null || return 0
    set -f
    IFS='
'
    for drawbar_entry in $drawbar_all; do
        case ${drawbar_entry%%=*} in
            '' | -*) ;;
            [0-9]* | *[!A-Za-z0-9_]*)
                drawbar_entry=$(printf %s. "$drawbar_entry" | tr '\001' '\n')
                set -- "${drawbar_entry%.}" "$@" ;;
            PWD | SHLVL) drawbar_names="$drawbar_names${drawbar_entry%%=*} " ;;
        esac
    done
    case $drawbar_names in *' PWD '*) ;; *) unset PWD ;; esac
    case $drawbar_names in *' SHLVL '*) ;; *) unset SHLVL ;; esac
    [ $# = "$drawbar_count" ] || exec env "$@"
}

# A script's `pkill -f NAME` or `kill 0` hits the script too, and only process 1 survives that.
drawbar_needs_process_1() {
    [ $$ = 1 ] || return 1
    case "$*" in
        *pkill* | *killall* | *killpg* | *'kill 0'* | *'kill -- -'*) return 0 ;;
        *grep*kill* | *kill*grep*) return 0 ;;
    esac
    return 1
}

# Clients of Kubeflow Trainer's progress protocol would send even this through a proxy.
drawbar_offer_progress() {
    [ -z "${KUBEFLOW_TRAINER_SERVER_URL+set}" ] || return 0
    export KUBEFLOW_TRAINER_SERVER_TOKEN="$DRAWBAR_MONITOR_FOLDER/token"
    drawbar_url=http://127.0.0.1:$DRAWBAR_MONITOR_CONTROL_PORT${DRAWBAR_MONITOR_PROGRESS_PATH:-}
    export KUBEFLOW_TRAINER_SERVER_URL="$drawbar_url"
    [ -n "${http_proxy:-}${HTTP_PROXY:-}${all_proxy:-}${ALL_PROXY:-}" ] || return 0
    drawbar_direct=${no_proxy:-${NO_PROXY:-}}
    case ,$drawbar_direct, in ,\*, | *,127.0.0.1,*) return 0 ;; esac
    export no_proxy="$drawbar_direct${drawbar_direct:+,}127.0.0.1"
}

drawbar_main=$DRAWBAR_MONITOR_FOLDER/supervisor.py
drawbar_blocked=0 drawbar_ignored=0
if { drawbar_read_signals && drawbar_find_python "${1:-}"; } 2> /dev/null; then
    drawbar_offer_progress
    if [ $# != 0 ] && ! drawbar_needs_process_1 "$@"; then
        export DRAWBAR_MONITOR_START="$drawbar_blocked $drawbar_ignored $drawbar_changes"
        exec "$drawbar_python" -I -S "$drawbar_main" run "$@"
    fi
    # This process must stay the container's first, so the monitor runs beside it. With no "$@",
    # Katib has made the command part of this shell's script, and its collector looks for the shell.
    if drawbar_socket=$("$drawbar_python" -I -S "$drawbar_main" beside $$ < /dev/null 2> /dev/null)
    then
        export DRAWBAR_MONITOR_SOCKET="$drawbar_socket"
        export PYTHONPATH="$DRAWBAR_MONITOR_FOLDER/monitor.zip/hook${PYTHONPATH:+:}${PYTHONPATH:-/}"
    fi
fi
if [ -n "${DRAWBAR_MONITOR_LOG_DIR:-}" ]; then
    echo "drawbar: the output is not copied to $DRAWBAR_MONITOR_LOG_DIR: that needs Python 3.8" \
        "or later, and a command that need not be the container's first process" >&2
fi
[ $# = 0 ] || drawbar_run_plain "$@"
