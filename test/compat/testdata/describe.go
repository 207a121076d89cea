// This file is added to cmd/imagevault of the release and of the checkout. It prints their commands and
// metrics in place of running the program, because --help and a scrape each show only a part.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/certs"
	"github.com/imagevault/imagevault/exporter"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/webhook"
)

func init() {
	commands := map[string]any{}
	describeCommand(newRootCommand(), commands)
	cobra.CheckErr(json.NewEncoder(os.Stdout).Encode(map[string]any{"commands": commands, "metrics": describeMetrics()}))
	os.Exit(0)
}

func describeCommand(command *cobra.Command, commands map[string]any) {
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	flags := map[string]any{}
	add := func(flag *pflag.Flag) {
		flags[flag.Name] = map[string]any{
			"shorthand": flag.Shorthand, "type": flag.Value.Type(), "default": flag.DefValue, "bare": flag.NoOptDefVal,
			"required": flag.Annotations[cobra.BashCompOneRequiredFlag] != nil,
		}
	}
	command.LocalFlags().VisitAll(add)
	command.InheritedFlags().VisitAll(add)
	commands[command.CommandPath()] = flags
	for _, alias := range command.Aliases {
		commands[command.Parent().CommandPath()+" "+alias] = flags
	}
	for _, child := range command.Commands() {
		describeCommand(child, commands)
	}
}

// describeMetrics sets up the manager's parts, on the API server that standard input names, and starts none.
func describeMetrics() map[string][]string {
	var config rest.Config
	cobra.CheckErr(json.NewDecoder(os.Stdin).Decode(&struct{ Host, TLS any }{&config.Host, &config.TLSClientConfig}))
	mgr, err := ctrl.NewManager(&config, ctrl.Options{Scheme: kube.NewScheme()})
	cobra.CheckErr(err)
	registry := prometheus.NewRegistry()
	certificate, err := certs.NewServer(certs.Options{Namespace: kube.Name, Provider: "auto", Metrics: registry})
	cobra.CheckErr(err)
	cobra.CheckErr(errors.Join(
		certs.Setup(mgr, certificate),
		webhook.Setup(context.Background(), mgr, webhook.Options{Namespace: kube.Name, Metrics: registry}),
		exporter.Setup(context.Background(), mgr, exporter.Options{Namespace: kube.Name, Metrics: registry}),
	))
	descriptions := make(chan *prometheus.Desc)
	go func() {
		registry.Describe(descriptions)
		close(descriptions)
	}()
	// A description has no accessors.
	parts := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}`)
	metrics := map[string][]string{}
	for description := range descriptions {
		match := parts.FindStringSubmatch(description.String())
		metrics[match[1]] = strings.FieldsFunc(match[2], func(r rune) bool { return r == ',' })
	}
	return metrics
}
