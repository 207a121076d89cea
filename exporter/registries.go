package exporter

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/work"
)

// maxPaused bounds the store's status. Past it, the pause that ends first is dropped.
const maxPaused = 100

// registriesFor gives a Job the settings that an image's registry needs.
func (p *pass) registriesFor(ctx context.Context, ref imageref.Ref) (work.Registries, error) {
	hosts := map[string]work.Registry{}
	var mirrors []string
	for _, registry := range p.store.Spec.Registries {
		hosts[registry.Host] = work.Registry{PlainHTTP: registry.PlainHTTP}
		if registry.Host == ref.Host {
			mirrors = registry.Mirrors
		}
	}
	for _, address := range mirrors {
		scheme, rest, _ := strings.Cut(strings.TrimSuffix(address, "/"), "://")
		var mirror work.Mirror
		mirror.Host, mirror.Prefix, _ = strings.Cut(rest, "/")
		var err error
		if mirror.Logins, err = p.logins(ctx, imageref.Ref{Host: mirror.Host, Path: mirror.Prefix}, p.store.Spec.ImagePullSecrets, 0); err != nil {
			return work.Registries{}, err
		}
		if scheme == "http" {
			hosts[mirror.Host] = work.Registry{PlainHTTP: true}
		}
		own := hosts[ref.Host]
		own.Mirrors = append(own.Mirrors, mirror)
		hosts[ref.Host] = own
	}
	return work.Registries{Hosts: hosts, CloudIdentity: p.store.Spec.CloudIdentity}, nil
}

func (p *pass) pause(pause work.Pause) {
	until := p.now.Add(time.Duration(pause.Seconds) * time.Second)
	if until.Before(imagestate.PausedUntil(p.store, pause.Host)) {
		return
	}
	paused := slices.DeleteFunc(p.store.Status.PausedRegistries, func(r v1alpha1.PausedRegistry) bool { return r.Host == pause.Host })
	paused = append(paused, v1alpha1.PausedRegistry{Host: pause.Host, Until: metav1.Time{Time: until}})
	slices.SortFunc(paused, func(a, b v1alpha1.PausedRegistry) int { return b.Until.Compare(a.Until.Time) })
	p.store.Status.PausedRegistries = paused[:min(len(paused), maxPaused)]
}

func (p *pass) endPauses() {
	p.store.Status.PausedRegistries = slices.DeleteFunc(p.store.Status.PausedRegistries,
		func(r v1alpha1.PausedRegistry) bool { return p.due(r.Until.Time) })
}
