package main

import (
	"errors"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
)

// asProgram in its environment makes the test binary be imagevault.
const asProgram = "IMAGEVAULT_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	lab.Main(m)
}

func visibleCommands(parent *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{parent}
	for _, child := range parent.Commands() {
		if !child.Hidden {
			commands = append(commands, visibleCommands(child)...)
		}
	}
	return commands
}

func TestEveryHelpHasExamplesThatParse(t *testing.T) {
	invocation, word := regexp.MustCompile(`(?m)[ (]imagevault ([^#|&>)\n]*)`), regexp.MustCompile(`"[^"]*"|\S+`)
	for _, command := range visibleCommands(newRootCommand()) {
		t.Run(command.CommandPath(), func(t *testing.T) {
			help, _, err := execute(t, "", append(strings.Fields(command.CommandPath())[1:], "--help")...)
			require.NoError(t, err)
			assert.Contains(t, help, "Examples:")
			assert.Contains(t, command.Example, command.CommandPath())
			for _, example := range invocation.FindAllStringSubmatch(command.Example, -1) {
				called, args, err := newRootCommand().Find(word.FindAllString(example[1], -1))
				require.NoError(t, err, example[0])
				require.NoError(t, called.ParseFlags(args), example[0])
				assert.NoError(t, errors.Join(called.ValidateArgs(called.Flags().Args()), called.ValidateRequiredFlags(), called.ValidateFlagGroups()), example[0])
			}
		})
	}
}

func TestVersionComesFromTheLinkerOrTheModule(t *testing.T) {
	built := func(version string) *debug.BuildInfo { return &debug.BuildInfo{Main: debug.Module{Version: version}} }
	assert.Equal(t, "v2.0.0", versionOf("v2.0.0", built("v1.2.3")))
	assert.Equal(t, "v1.2.3", versionOf("", built("v1.2.3")))
	assert.Equal(t, "dev", versionOf("", built("(devel)")))
	assert.Equal(t, "dev", versionOf("", nil))
}

func TestLinksActAsAKubectlPlugin(t *testing.T) {
	run := func(program string, args ...string) string {
		var out strings.Builder
		root := invokedAs(program, args)
		root.SetOut(&out)
		root.SetErr(&strings.Builder{})
		require.NoError(t, root.Execute())
		return out.String()
	}
	assert.Contains(t, run("/bin/kubectl-imagevault", "status", "--help"), "kubectl imagevault status [")
	assert.NotContains(t, run("/bin/imagevault", "status", "--help"), "kubectl imagevault")
	assert.Regexp(t, `^status\t`, run("/bin/kubectl_complete-imagevault", "sta"))
	assert.Equal(t, "table\njson\n:4\n", run("/bin/kubectl_complete-imagevault", "status", "-o", ""))
	assert.Equal(t, "text\nkustomize\n:4\n", run("/bin/kubectl_complete-imagevault", "restore", "-o", ""))
}
