# shellcheck shell=bash
# What the checks that cover the whole repository iterate over. Source it after lib.sh.

# repo_files PATTERN... lists the files that git tracks or would add.
repo_files() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    if [[ -f $file ]]; then echo "$file"; fi
  done
}

# modules lists the folder of each Go module.
modules() {
  repo_files go.mod '*/go.mod' | xargs -n1 dirname
}

# toolchain_of MODULE prints the Go toolchain that the module's go.mod names, if any. GoMLX needs a newer one than the rest.
toolchain_of() {
  awk '$1 == "toolchain" { print $2 }' "$1/go.mod"
}

# with_go_of MODULE COMMAND... runs the command with that toolchain first in PATH, which the go command downloads once.
# The line in go.mod is not enough: GOTOOLCHAIN=local ignores it, and so does a module that only imports this one.
with_go_of() (
  toolchain=$(toolchain_of "$1") || exit
  if [[ $toolchain ]]; then
    root=$(GOTOOLCHAIN=$toolchain go env GOROOT) || die "cannot get $toolchain, which $1 needs"
    unset GOROOT
    export PATH=$root/bin:$PATH GOTOOLCHAIN=local
  fi
  "${@:2}"
)

# in_module MODULE COMMAND... runs the command in that folder, with its toolchain.
in_module() (
  cd "$1" && with_go_of . "${@:2}"
)

# all_tags prints, separated by commas, every build tag in the sources that switches code on: the vendors' and the
# tests'. The toolchain's own tags, and purego, which switches code off, are left out.
all_tags() {
  repo_files '*.go' | xargs grep -h '^//go:build [^%]*$' | cut -d' ' -f2- | grep -oE '[A-Za-z0-9_.]+' | sort -u |
    grep -vxF -f <(go tool dist list | tr / '\n') |
    grep -vxE 'unix|cgo|race|asan|msan|gc|gccgo|ignore|purego|go1\..*|goexperiment\..*' | paste -sd, -
}

# has_tags MODULE succeeds if a source below that folder has a build constraint.
has_tags() {
  grep -rq --include='*.go' '^//go:build ' "$1"
}

# need_tag_headers installs what the tagged code needs in order to compile.
need_tag_headers() {
  need_debian gcc g++ libgloo-dev
}
