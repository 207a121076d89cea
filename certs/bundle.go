package certs

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// Bundle returns the CAs that the API server must trust: that of the newest certificate and, while
// a replica may still serve an earlier one, those that are published already.
func (s *Server) Bundle(ctx context.Context, published []byte) ([]byte, error) {
	bundle, _ := certutil.ParseCertsPEM(published) // nothing is published at first
	newest, err := s.newest(ctx)
	if err == nil {
		// Timed by our own clock, because issuers backdate.
		if s.newestCA.age(encode(newest.roots...)) >= s.overlap {
			bundle = nil
		}
		bundle = union(bundle, newest.roots)
	}
	if current := s.current.Load(); current != nil {
		bundle = union(bundle, current.roots)
	}
	if len(bundle) == 0 {
		return nil, fmt.Errorf("no certificate has been issued into Secret %s/%s: %w", s.Namespace, servingName, err)
	}
	return encode(bundle...), nil
}

func union(bundle, more []*x509.Certificate) []*x509.Certificate {
	for _, ca := range more {
		if !slices.ContainsFunc(bundle, ca.Equal) {
			bundle = append(bundle, ca)
		}
	}
	return bundle
}

// changeTracker remembers when a value last changed.
type changeTracker struct {
	mutex sync.Mutex
	value []byte
	since time.Time
}

// age records the value, and returns how long it has been unchanged.
func (t *changeTracker) age(value []byte) time.Duration {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if !bytes.Equal(t.value, value) {
		t.value = value
		t.since = time.Now()
	}
	return time.Since(t.since)
}
