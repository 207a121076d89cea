package main

import (
	"fmt"
	"log"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/dockerconfig"
	"github.com/imagevault/imagevault/internal/fault"
)

// maxRegistryWait is how long the command line waits out a rate limit.
const maxRegistryWait = 5 * time.Minute

func registerPlainHTTP(cmd *cobra.Command, hosts *[]string) {
	cmd.Flags().StringSliceVar(hosts, "plain-http", nil, "a registry `HOST`[:PORT] that may be used without TLS; repeatable")
}

// plainHTTP allows the given hosts to do without TLS, and loopback too, as Docker does.
func plainHTTP(hosts []string) func(string) bool {
	return func(host string) bool {
		name := (&url.URL{Host: host}).Hostname()
		address, _ := netip.ParseAddr(name)
		return slices.Contains(hosts, host) || name == "localhost" || address.IsLoopback()
	}
}

func loadKeychain(progress *log.Logger) *dockerconfig.Keychain {
	return dockerconfig.Load(func(err error) { progress.Printf("going on without some credentials: %v", err) })
}

// withSkippedCredentials adds to a registry's refusal why credentials were not tried. Some registries refuse by saying that
// they lack the image.
func withSkippedCredentials(err error, skipped []error) error {
	if reason := fault.ReasonOf(err); reason != distribution.Unauthorized && reason != distribution.NotFound {
		return err
	}
	for _, cause := range skipped {
		err = fmt.Errorf("%w; credentials may be missing because %w", err, cause)
	}
	return err
}
