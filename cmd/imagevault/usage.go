package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// misuse adds a pointer to the command's help to an error.
func misuse(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
}

// noArguments stands in for cobra.NoArgs, which calls a stray image an unknown command.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return misuse(cmd, fmt.Errorf("%s takes no arguments, but got %q", cmd.Name(), args[0]))
	}
	return nil
}

// nonEmpty is a string flag that rejects an empty value, so that an unset variable in a script does not
// silently select the default.
type nonEmpty string

func (v *nonEmpty) String() string { return string(*v) }

func (*nonEmpty) Type() string { return "string" }

func (v *nonEmpty) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*v = nonEmpty(text)
	return nil
}
