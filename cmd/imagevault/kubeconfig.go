package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig's auth-provider, as in kubectl
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kube"
)

// kubeconfigFlags find a cluster as kubectl does.
type kubeconfigFlags struct {
	path      string
	overrides clientcmd.ConfigOverrides
}

func (f *kubeconfigFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	names := clientcmd.RecommendedConfigOverrideFlags("")
	flags.StringVar(&f.path, "kubeconfig", "", "the kubeconfig `file` to use")
	// A flag with no name is left out. Each command defines its own --namespace, and API servers take no passwords.
	names.ContextOverrideFlags.Namespace.LongName = ""
	names.AuthOverrideFlags.Username.LongName, names.AuthOverrideFlags.Password.LongName = "", ""
	clientcmd.BindOverrideFlags(&f.overrides, flags, names)
	cobra.CheckErr(command.RegisterFlagCompletionFunc(clientcmd.FlagContext, f.completeContext))
}

// addBrieflyTo is for a command that needs a cluster only for --imagestore.
func (f *kubeconfigFlags) addBrieflyTo(command *cobra.Command) {
	command.Flags().StringVar(&f.path, "kubeconfig", "", "the kubeconfig `file` to use for --imagestore")
	command.Flags().StringVar(&f.overrides.CurrentContext, clientcmd.FlagContext, "", "the kubeconfig context to use for --imagestore")
	cobra.CheckErr(command.RegisterFlagCompletionFunc(clientcmd.FlagContext, f.completeContext))
}

func (f *kubeconfigFlags) load() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.path
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &f.overrides)
}

func (f *kubeconfigFlags) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := f.load().RawConfig() // one that cannot be read has no contexts to offer
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (f *kubeconfigFlags) connect() (client.Client, error) {
	ctrl.SetLogger(logr.Discard())
	config, err := f.load().ClientConfig()
	if clientcmd.IsEmptyConfig(err) { // the library's own advice is out of date
		return nil, errors.New("no cluster is configured; set KUBECONFIG or --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("find the cluster; set KUBECONFIG or --kubeconfig: %w", err)
	}
	config.QPS = -1 // the API server has its own limits
	return client.New(config, client.Options{Scheme: kube.NewScheme()})
}
