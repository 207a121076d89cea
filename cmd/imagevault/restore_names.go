package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/naming"
)

// nameFlags say where restore pushes to.
type nameFlags struct {
	to                string
	mappings          []string
	original, flatten bool
	plainHosts        []string
}

func (f *nameFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.to, "to", "", "the `REGISTRY[/PREFIX]` to push to; http:// before it allows plain HTTP")
	cmd.Flags().BoolVar(&f.flatten, "flatten", false, "give each repository one path component below --to, for registries that take only OWNER/NAME")
	cmd.Flags().BoolVar(&f.original, "original-names", false, "push each image to the registry and repository that it came from")
	cmd.Flags().StringArrayVar(&f.mappings, "map", nil, "with `FROM=TO`, replace the start of a name, host included; the longest FROM wins; repeatable")
	registerPlainHTTP(cmd, &f.plainHosts)
	cmd.MarkFlagsMutuallyExclusive("to", "original-names")
}

func (f *nameFlags) rules() (naming.Rules, error) {
	rules := naming.Rules{Original: f.original, Flatten: f.flatten}
	switch {
	case f.to != "":
		place, err := naming.ParsePlace(f.to)
		if err != nil {
			return naming.Rules{}, fmt.Errorf("--to %w", err)
		}
		rules.Under = &place
	case f.flatten:
		return naming.Rules{}, errors.New("--flatten needs --to, such as --to quay.io/acme")
	case !f.original && len(f.mappings) == 0:
		return naming.Rules{}, errors.New("nowhere to restore to: --to needs a registry, or --archive a file; or give --original-names or --map")
	}
	for _, text := range f.mappings {
		mapping, err := naming.ParseMapping(text)
		if err != nil {
			return naming.Rules{}, fmt.Errorf("--map %w", err)
		}
		rules.Mappings = append(rules.Mappings, mapping)
	}
	return rules, nil
}

// plainHTTP lets a scheme that was written before a host decide for that host alone. https:// wins, even on loopback.
func (f *nameFlags) plainHTTP(rules naming.Rules) func(string) bool {
	schemes := map[string][]string{}
	for _, place := range rules.Places() {
		schemes[place.Scheme] = append(schemes[place.Scheme], place.Host)
	}
	allowed := plainHTTP(slices.Concat(f.plainHosts, schemes["http"]))
	return func(host string) bool { return allowed(host) && !slices.Contains(schemes["https"], host) }
}
