package main

import "github.com/spf13/cobra"

var completionExamples = map[string]string{
	"bash":       "  source <(imagevault completion bash)",
	"zsh":        `  imagevault completion zsh > "${fpath[1]}/_imagevault"`,
	"fish":       "  imagevault completion fish > ~/.config/fish/completions/imagevault.fish",
	"powershell": "  imagevault completion powershell | Out-String | Invoke-Expression",
}

// flagValues are the same in every command that has the flag, unless it registers its own.
var flagValues = map[string][]string{
	"output":        {"table", "json"},
	"s3-addressing": {"Path", "Host"},
	"s3-identity":   {"WebIdentity", "PodIdentity", "InstanceRole"},
	"s3-encryption": {"AES256", "aws:kms"},
}

// addCompletion must come after every other command has been added.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		for flag, values := range flagValues {
			if _, own := command.GetFlagCompletionFunc(flag); !own && command.Flags().Lookup(flag) != nil {
				cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
			}
		}
		if command.Name() == "completion" {
			command.Example = completionExamples["bash"]
			for _, shell := range command.Commands() {
				shell.Example = completionExamples[shell.Name()]
			}
		}
	}
}
