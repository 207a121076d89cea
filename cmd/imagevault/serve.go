package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/registry"
	"github.com/imagevault/imagevault/internal/store"
)

// serveHeapLimit has room for a full queue of downloads, and leaves a quarter of the chart's 256 MiB to the program and its sockets.
const serveHeapLimit = 192 << 20

type serveFlags struct {
	storeFlags
	listen, tlsCert, tlsKey string
	passwordFile, rescueKey string
	allowAnonymous          bool
	publicOnly              bool
}

func newServeCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve [--listen ADDR]",
		Short: "Serve the store as a read-only registry",
		Long: `Serve the store as a read-only registry. An image's path starts with its own registry's host. Beyond
loopback, say who may pull: with --htpasswd, --public-only, --rescue-key or --allow-anonymous.`,
		Example: `  imagevault serve &
  docker pull 127.0.0.1:5000/docker.io/library/nginx:1.27

  imagevault serve --listen :5000 --tls-cert tls.crt --tls-key tls.key --htpasswd users`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.register(cmd)
	set := cmd.Flags()
	set.StringVar(&flags.listen, "listen", "127.0.0.1:5000", "the `ADDR` to listen on, as HOST:PORT or :PORT")
	set.Var((*nonEmpty)(&flags.tlsCert), "tls-cert", "a PEM `FILE` with the certificate and its chain (default plain HTTP)")
	set.Var((*nonEmpty)(&flags.tlsKey), "tls-key", "a PEM `FILE` with the certificate's key")
	set.Var((*nonEmpty)(&flags.passwordFile), "htpasswd", "a `FILE` of users and bcrypt hashes; each user may pull everything")
	set.BoolVar(&flags.allowAnonymous, "allow-anonymous", false, "let anyone who can reach the address pull everything")
	set.BoolVar(&flags.publicOnly, "public-only", false, "let anyone pull the images that needed no credentials at their source, and no others")
	set.Var((*nonEmpty)(&flags.rescueKey), "rescue-key", "a `FILE` with the key that signs rescued references; alone, only those are served")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.MarkFlagsMutuallyExclusive("htpasswd", "allow-anonymous")
	cmd.MarkFlagsMutuallyExclusive("public-only", "allow-anonymous")
	return cmd
}

func (f *serveFlags) run(cmd *cobra.Command, _ []string) error {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	address, err := net.ResolveTCPAddr("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("invalid --listen %q, want HOST:PORT: %w", f.listen, err)
	}
	if !address.IP.IsLoopback() && !f.guarded() && !f.allowAnonymous {
		return fmt.Errorf("anyone who can reach %q could pull every image, private ones too: give --htpasswd, or --allow-anonymous if that is meant, or --public-only", f.listen)
	}
	storage, err := f.backend(cmd.Context())
	if err != nil {
		return err
	}
	served, err := f.newRegistry(cmd.Context(), storage, log)
	if err != nil {
		return err
	}
	listener, url, err := f.newListener(address, log)
	if err != nil {
		return err
	}
	if !address.IP.IsLoopback() && f.passwordFile != "" && f.tlsCert == "" {
		log.Warn("passwords will cross the network in the clear: give --tls-cert and --tls-key")
	}
	if f.guarded() {
		go warnIfUnreadable(cmd.Context(), storage, log)
	}
	limitMemoryTo(serveHeapLimit)
	fmt.Fprintln(cmd.OutOrStdout(), "Serving on", url)
	return served.Serve(cmd.Context(), listener)
}

func (f *serveFlags) guarded() bool { return f.passwordFile != "" || f.rescueKey != "" || f.publicOnly }

func (f *serveFlags) newRegistry(ctx context.Context, storage backend.Backend, log *slog.Logger) (*registry.Registry, error) {
	// A guarded registry is a service, which may start before the first export. Otherwise, a missing store
	// is more likely a mistake.
	if !f.guarded() {
		s, err := store.OpenForReading(ctx, storage)
		if err != nil {
			return nil, err
		}
		warnIfIdentityLost(s, log)
	}
	return registry.New(registry.Config{
		Backend: storage, Anonymous: f.allowAnonymous || !f.guarded(), PublicOnly: f.publicOnly,
		PasswordFile: f.passwordFile, RescueKeyFile: f.rescueKey, Log: log,
	})
}

func warnIfUnreadable(ctx context.Context, storage backend.Backend, log *slog.Logger) {
	if s, err := store.OpenForReading(ctx, storage); err == nil {
		warnIfIdentityLost(s, log)
	} else if ctx.Err() == nil {
		log.Warn("pulls will fail until the store can be read", "error", err)
	}
}

func warnIfIdentityLost(s *store.Store, log *slog.Logger) {
	if err := s.IdentityError(); err != nil {
		log.Warn("serving a store that has lost its store.json", "error", err)
	}
}

func (f *serveFlags) newListener(address *net.TCPAddr, log *slog.Logger) (listener net.Listener, url string, err error) {
	var secure *tls.Config
	if f.tlsCert != "" {
		if secure, err = registry.TLSConfig(f.tlsCert, f.tlsKey, log); err != nil {
			return nil, "", err
		}
	}
	if listener, err = net.ListenTCP("tcp", address); err != nil {
		return nil, "", fmt.Errorf("%w: choose another address with --listen", err)
	}
	if secure == nil {
		return listener, "http://" + listener.Addr().String(), nil
	}
	return tls.NewListener(listener, secure), "https://" + listener.Addr().String(), nil
}
