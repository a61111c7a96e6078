package envfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// brief returns the line, severity and name of each finding.
func brief(t *testing.T, text string) string {
	t.Helper()
	return briefAs(t, Shell, text)
}

func briefAs(t *testing.T, format Format, text string) string {
	t.Helper()
	findings, err := Check(strings.NewReader(text), format)
	require.NoError(t, err, text)
	var lines []string
	for _, f := range findings {
		lines = append(lines, fmt.Sprintf("%d %s %s", f.Line, f.Severity, f.Name))
	}
	return strings.Join(lines, "; ")
}

func TestCleanFiles(t *testing.T) {
	for _, text := range []string{
		"",
		"# NCCL_DEBUG=LOUD",
		`export NCCL_DEBUG="IN"'F'\O # why`,
		`NCCL_DEBUG=$'\x49NFO'`,
		"export NCCL_DEBUG=IN\\\nFO",
		`NCCL_DEBUG=""`,
		"NCCL_DEBUG=  # later",
		"NCCL_DEBUG=INFO ./train",
		"NCCL_DEBUG=INFO python train.py",
		"export NCCL_SOCKET_IFNAME=eth0;./train",
		"export NCCL_SOCKET_IFNAME==eth0 NCCL_DEBUG_SUBSYS=^INIT NCCL_ALGO",
		`export HCCL_ALGO="level0:NA;level1:ring" MCCL_RINGS='0 1|1 0'`,
		"echo NCCL_DEBUG=LOUD; echo -e NCCL_DEBUG=LOUD; mpirun -x",
		`echo "NCCL_DEBUG=$NCCL_DEBUG" >&2; env | grep NCCL_DEBUG; mpirun -x NCCL_DEBUG run $NCCL_ALGO`,
		"export PATH=$(rm x):$PATH",
		"HCCL_OP_EXPANSION_MODE=AIV ./infer\nHCCL_DETERMINISTIC=true ./train\nwait",
		"export HCCL_DETERMINISTIC=true\nunset HCCL_DETERMINISTIC\nexport HCCL_OP_EXPANSION_MODE=AIV",
		"if x; then HCCL_OP_EXPANSION_MODE=AIV; else HCCL_DETERMINISTIC=true; fi",
		"case $1 in a) HCCL_IF_IP=::1; MCCL_MIN_NRINGS=1;; b) HCCL_SOCKET_IFNAME=eth; MCCL_MIN_NCHANNELS=1;; esac",
		"if x; then HCCL_INTRA_PCIE_ENABLE=0; fi; HCCL_INTRA_ROCE_ENABLE=0; HCCL_INTRA_PCIE_ENABLE=1",
	} {
		assert.Empty(t, brief(t, text), text)
	}
}

func TestWaysToSetAVariable(t *testing.T) {
	for _, form := range []string{
		"%s=%s", "  export\t%s='%s'", `export A=1 %s="%s"`, `export "%s=%s"`, "declare -x %s=%s", "f() { local %s=%s; }",
		"A=1 %s=%s ./train", "[ -n x ] && export %s=%s", "( export %s=%s; run )", "x=$(%s=%s run)", "while x; do %s=%s; done",
		"if a; then b; elif c; then %s=%s; fi", "env -i %s=%s run", "sudo %s=%s run", "srun /usr/bin/env %s=%s run",
		"setenv %s %s", "mpirun -np 2 -x %s=%s run", "mpiexec -genv %s %s run", "mpiexec -env %s=%s run",
		"srun bash -lc 'export %s=%s; run'", "docker run -e %s=%s image", "docker run --env=%s=%s", "srun --export=ALL,%s=%s,A=$b run",
		"export APPTAINERENV_%s=%s", "SINGULARITYENV_%s=%s singularity run image",
	} {
		assert.Equal(t, "2 error NCCL_DEBUG", brief(t, "#!/bin/bash\n"+fmt.Sprintf(form, "NCCL_DEBUG", "LOUD")), form)
		assert.Empty(t, brief(t, fmt.Sprintf(form, "NCCL_DEBUG", "INFO")), form)
	}
}

func TestExpansionsAreNotChecked(t *testing.T) {
	for _, text := range []string{
		"NCCL_DEBUG=$LEVEL", `export NCCL_DEBUG="${LEVEL:-LOUD}"`, "NCCL_DEBUG=`level`", "NCCL_DEBUG=$((1+1))", "NCCL_DEBUG=~/x",
		"NCCL_DEBUG+=x", ": ${NCCL_DEBUG:=INFO}", "for NCCL_DEBUG in a b; do run; done", `mpirun -x "NCCL_DEBUG=$L" run`,
	} {
		assert.Equal(t, "1 not checked NCCL_DEBUG", brief(t, text), text)
	}
	assert.Equal(t, "1 error NCCL_DEBUG", brief(t, "NCCL_DEBUG='$LEVEL'"))
}

func TestFindings(t *testing.T) {
	for text, want := range map[string]string{
		"NCCL_DEBUG=LOUD\nNCCL_DEBUG=INFO":                              "1 error NCCL_DEBUG",
		"\nexport NCCL_DEBGU=$X":                                        "2 warning NCCL_DEBGU",
		"export\u00a0NCCL_DEBUG=INFO":                                   "1 error NCCL_DEBUG",
		"NCCL_DEBUG\u200b=LOUD":                                         "1 error NCCL_DEBUG; 1 error NCCL_DEBUG",
		"NCCL_DEBUG: INFO":                                              "1 error NCCL_DEBUG",
		"export NCCL_DEBUG = INFO":                                      "1 error NCCL_DEBUG",
		"export NCCL_DEBUG= INFO":                                       "1 error NCCL_DEBUG",
		"export NCCL_DEBUG=“INFO”":                                      "1 error NCCL_DEBUG",
		"export HCCL_ALGO=level0:NA;level1:ring":                        "1 error HCCL_ALGO",
		"export MCCL_RINGS=0 1|1 0":                                     "1 error MCCL_RINGS",
		"export MCCL_IB_HCA=mlx5_0, mlx5_1":                             "1 warning MCCL_IB_HCA",
		"export MCCL_MAX_NCHANNELS=4\nMCCL_MIN_NCHANNELS=8 ./train":     "2 warning MCCL_MIN_NCHANNELS",
		"MCCL_MAX_NCHANNELS=4\nif x; then\nMCCL_MIN_NCHANNELS=8\nfi":    "3 warning MCCL_MIN_NCHANNELS",
		"export MCCL_MAX_NRINGS=4\nexport MCCL_MAX_NCHANNELS=$CHANNELS": "1 warning MCCL_MAX_NRINGS; 2 not checked MCCL_MAX_NCHANNELS",
	} {
		assert.Equal(t, want, brief(t, text), text)
	}
	assert.Equal(t, "300001 error NCCL_DEBUG", brief(t, strings.Repeat("\n", 300000)+"export NCCL_DEBUG=LOUD"))
}

func TestAVariableThatIsNeverExported(t *testing.T) {
	for text, want := range map[string]string{
		"NCCL_DEBUG=INFO\nsrun ./train": "2 warning NCCL_DEBUG",
		"if a; then NCCL_DEBUG=INFO; else\nNCCL_DEBUG=WARN; fi\n# export NCCL_DEBUG\n./train": "2 warning NCCL_DEBUG; 3 warning NCCL_DEBUG",
		"NCCL_DEBUG=INFO \\\n\n./train": "2 warning NCCL_DEBUG",

		"NCCL_DEBUG=INFO\nexport NCCL_DEBUG\n./train":               "",
		"NCCL_DEBUG=INFO\nmpirun -x NCCL_DEBUG=$NCCL_DEBUG ./train": "3 not checked NCCL_DEBUG",
		"NCCL_DEBUG=INFO\n./train ${NCCL_DEBUG}":                    "",
		"set -ea\nNCCL_DEBUG=INFO\n./train":                         "",
		"set -o allexport\nNCCL_DEBUG=INFO\n./train":                "",
		"module load nccl\nNCCL_DEBUG=INFO":                         "",
	} {
		assert.Equal(t, want, brief(t, "#!/bin/bash\n"+text), text)
	}
	assert.Empty(t, brief(t, "#!/bin/bash -a\nNCCL_DEBUG=INFO\n./train"))
}

func TestSpaceAfterABackslash(t *testing.T) {
	for text, want := range map[string]string{
		"mpirun -x NCCL_DEBUG=INFO \\ \n ./train":      "1 error ",
		"run\nNCCL_DEBUG=INFO \\\t# verbose\n ./train": "2 error ",
		"export NCCL_DEBUG=INFO \\  \n NCCL_ALGO=Ring": "1 error ",
		"echo a \\  b 'c \\ \n' # \\ ":                 "",
	} {
		assert.Equal(t, want, brief(t, text), text)
	}
}

func BenchmarkUnknownNames(b *testing.B) {
	var text strings.Builder
	for i := 0; text.Len() < envcheck.MaxFileSize-100; i++ {
		fmt.Fprintf(&text, "NCCL_SITE_%X_LIMIT=1\n", i)
	}
	for b.Loop() {
		_, err := Check(strings.NewReader(text.String()), Shell)
		require.NoError(b, err)
	}
}

func TestDotenvFiles(t *testing.T) {
	for text, want := range map[string]string{
		"A=it's\nB=x(y\nNCCL_DEBUG=LOUD\nC=it's":                    "3 error NCCL_DEBUG",
		"A=1\nKEY=\"a\nb=\"\nNCCL_DEBUG=LOUD":                       "4 error NCCL_DEBUG",
		"MCCL_BUFFSIZE=8 MB":                                        "1 warning MCCL_BUFFSIZE; 1 error MCCL_BUFFSIZE",
		"MCCL_IB_HCA=<your NICs>":                                   "1 warning MCCL_IB_HCA; 1 error MCCL_IB_HCA",
		"NCCL_DEBUG = INFO":                                         "1 warning NCCL_DEBUG",
		"NCCL_DEBUG = 'LOUD'":                                       "1 warning NCCL_DEBUG; 1 error NCCL_DEBUG",
		"HCCL_ALGO=level0:NA;level1:ring":                           "1 warning HCCL_ALGO",
		"# it's\n\n  NCCL_DEBUG=INFO # it's\nNCCL_ALGO=  # later\n": "",
		"KEY=\"a\nNCCL_DEBUG=LOUD\nb=\" # it's\nA=it's":             "2 not checked NCCL_DEBUG",
		"export A=1 # note\nB=it's\nNCCL_DEBUG=LOUD":                "3 error NCCL_DEBUG",
		`HCCL_ALGO=level0:NA\;level1:"ring"`:                        "",
		"set -a\nif x; then\nNCCL_DEBUG=LOUD\nfi\nA=it's":           "3 error NCCL_DEBUG",
		"A=1 NCCL_DEBUG=LOUD\nA=1;NCCL_DEBUG=LOUD":                  "1 error NCCL_DEBUG; 2 error NCCL_DEBUG",
		"NCCL_DEBUG=IN\\\nFO\nNCCL_DEBUG=${LEVEL}":                  "3 not checked NCCL_DEBUG",
	} {
		assert.Equal(t, want, briefAs(t, Dotenv, text), text)
	}
	_, err := Check(strings.NewReader("A=1\nNCCL_DEBUG=\"INFO\nB=2"), Dotenv)
	assert.ErrorContains(t, err, "line 2: not valid shell")
}

func TestTheNameGivesTheFormat(t *testing.T) {
	for path, want := range map[string]Format{
		".env": Dotenv, "a/prod.ENV": Dotenv, ".env.local": Dotenv, "a.env/job": Shell, "env.sh": Shell, "stdin": Shell,
		"job.sbatch": Shell, "pod.YAML": YAML, "compose.yml": YAML, "pod.json": YAML, "job.yaml.tmpl": YAML, "Dockerfile": Dockerfile,
		"a.Dockerfile": Dockerfile, "Dockerfile.py": Dockerfile, "Containerfile-gpu": Dockerfile, "make_dockerfile.sh": Shell,
		"/etc/nccl.conf": Conf, ".rccl.conf": Conf, "nccl-h100.conf": Conf, "site.conf": "", "a.py": "", "a.service": "", "Makefile": "",
	} {
		assert.Equal(t, want, FormatOf(path), path)
	}
	assert.Equal(t, "1 error NCCL_DEBUG", brief(t, "NCCL_DEBUG = INFO"))
}

func BenchmarkAssignmentsAfterBlankLines(b *testing.B) {
	blank, assignments := strings.Repeat("\n", 500_000), strings.Repeat("A=1\n", 130_000)
	for name, text := range map[string]string{"first": assignments + blank, "last": blank + assignments} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := Check(strings.NewReader(text), Shell)
				require.NoError(b, err)
			}
		})
	}
}

func TestEncodings(t *testing.T) {
	const text = "export MCCL_CROSS_NIC=3\n# note\nexport MCCL_DEBUG=INFO \\\n  MCCL_BUFFSIZE=8M\n"
	var little, big []byte
	for _, u := range utf16.Encode([]rune("\ufeff" + text)) {
		little, big = append(little, byte(u), byte(u>>8)), append(big, byte(u>>8), byte(u))
	}
	const values = "1 error MCCL_CROSS_NIC; 4 error MCCL_BUFFSIZE"
	for variant, remark := range map[string]string{
		text: "", strings.Replace(text, "note", "\xcd\xf8\xbf\xa8", 1): "",
		"\ufeff" + text: "1 warning ; ", string(little): "1 warning ; ", string(big): "1 warning ; ",
		strings.ReplaceAll(text, "\n", "\r\n"): "1 error ; ", strings.ReplaceAll(text, "\n", "\r"): "1 error ; ",
	} {
		assert.Equal(t, values, briefAs(t, Dotenv, variant), "%q", variant)
		assert.Equal(t, remark+values, brief(t, variant), "%q", variant)
	}
}

func TestOneCRLFInAScriptIsNamed(t *testing.T) {
	for _, format := range []Format{Shell, Dotenv} {
		findings, err := Check(strings.NewReader("#!/bin/sh\nexport NCCL_SOCKET_IFNAME=eth0\r\nrun\n"), format)
		require.NoError(t, err)
		require.Len(t, findings, 1)
		assert.Equal(t, 2, findings[0].Line)
		assert.Regexp(t, "^error: this .*CRLF", findings[0].String())
	}
}

func TestTextThatIsNotReadIsNeverPassed(t *testing.T) {
	for _, text := range []string{
		"cat <<EOF\nNCCL_DEBUG=LOUD\nEOF", "KEY=\"a\nNCCL_DEBUG=LOUD\nb=\"", "\n#SBATCH --export=ALL,NCCL_DEBUG=LOUD",
		"\necho NCCL_DEBUG=LOUD >>/etc/nccl.conf", "\necho NCCL_DEBUG=LOUD | tee a", "\nbash -c \"NCCL_DEBUG=LOUD $run\"",
		"[Service]\nEnvironment=NCCL_DEBUG=LOUD", "import os\nos.environ['NCCL_DEBUG'] = 'LOUD'", "FROM a\nENV NCCL_DEBUG LOUD",
		"env:\n- name: NCCL_DEBUG\n  value: LOUD", "\nNCCL_DEBUG LOUD", "\nsrun --export=A=$b,NCCL_DEBUG=LOUD run",
	} {
		for _, format := range []Format{Shell, Dotenv} {
			assert.Equal(t, "2 not checked NCCL_DEBUG", briefAs(t, format, text), text)
		}
	}
}

func TestNothingIsExecuted(t *testing.T) {
	mark := filepath.ToSlash(filepath.Join(t.TempDir(), "mark"))
	assert.Equal(t, "2 not checked NCCL_DEBUG", brief(t, fmt.Sprintf("echo >'%s'\nNCCL_DEBUG=$(touch '%[1]s')", mark)))
	_, err := os.Stat(mark)
	assert.ErrorIs(t, err, os.ErrNotExist)
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nNCCL_DEBUG=\"INFO\nB=2":   "line 2: not valid shell",
		"run\nif x; then":               "line 2: not valid shell",
		"#!/usr/bin/env python3\nx = 1": "a program for python",
		"\x7fELF\x00":                   "not a text file",
		strings.Repeat("( ", 400000):    "nesting",
	} {
		_, err := Check(strings.NewReader(text), Shell)
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, brief(t, strings.Repeat("#", envcheck.MaxFileSize)))
	var source endless
	_, err := Check(&source, Shell)
	assert.ErrorContains(t, err, "limit of 1 MiB")
	assert.Equal(t, envcheck.MaxFileSize+1, source.read)
}
