package registry

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// shutdownGrace ends before the 30 seconds that Kubernetes gives a pod.
const shutdownGrace = 25 * time.Second

// TLSConfig returns a configuration that reloads the certificate when its files change. While they do not
// match, as in the middle of a renewal, the last valid pair stays in use.
func TLSConfig(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	pair, err := watch(log, func(files [][]byte) (tls.Certificate, error) { return tls.X509KeyPair(files[0], files[1]) }, certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("invalid TLS certificate or key: %w", err)
	}
	// HTTP/2 is not offered: it would squeeze parallel downloads into one connection.
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, _ := pair.get()
		return &certificate, nil
	}}, nil
}

func (g *Registry) errorLog() *log.Logger {
	return slog.NewLogLogger(g.config.Log.Handler(), slog.LevelWarn)
}

// Serve answers until the context ends, and then lets running downloads finish.
func (g *Registry) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:        g,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       g.errorLog(),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		g.config.Log.Warn("ending the downloads that are still running")
	}
	return server.Close()
}
