# shellcheck shell=bash
# For scripts that use this repository as its users do, from a git URL. Source it after lib.sh.

repository=$(go list -m)
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT

# expect PATTERN fails unless a line of $work/log matches.
expect() {
  grep -Eq "$1" "$work/log" || { cat "$work/log"; die "the output lacks: $1"; }
}

# publish makes the clone that from_git fetches from. It has HEAD, and no uncommitted change.
publish() {
  git init -q --bare -b main "$work/origin.git"
  git -C "$work/origin.git" fetch -q --update-shallow "$PWD" HEAD:refs/heads/main
}

# new_module FOLDER makes a user's module, with no files yet.
new_module() {
  mkdir "$1"
  go -C "$1" mod init example.com/user 2>/dev/null
}

# use_git sets the environment so that go can get this repository only from the clone, and has no copy of it yet.
use_git() {
  GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
  export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/origin.git.insteadOf" GIT_CONFIG_VALUE_0="https://$repository" \
    GIT_ALLOW_PROTOCOL=file GOPRIVATE=$repository GONOPROXY=$repository GOMODCACHE=$work/modules GOPROXY
}

# from_git ARGUMENT... is a go command in that environment.
from_git() {
  (use_git && go "$@" 2>"$work/log") || { cat "$work/log"; die "go $* failed"; }
}

# from_cache COMMAND... builds what from_git fetched, beside the other modules' usual copies, which are compiled already.
from_cache() {
  GONOSUMDB=$repository GONOPROXY=none GOPROXY=file://$work/modules/cache/download "$@"
}
