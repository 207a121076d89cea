package runner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/imagevault/imagevault/internal/cloud"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/work"
)

// maxWait is short, because a Job that waits takes up a slot that another registry could use.
const maxWait = 10 * time.Second

// cloudTimeout is how long a cloud's token service may be silent.
const cloudTimeout = 15 * time.Second

// SourceClient returns a client for the registries of an order.
func (s *Session) SourceClient(registries work.Registries) *source.Client {
	mirrors := map[string][]source.Mirror{}
	for host, registry := range registries.Hosts {
		for _, mirror := range registry.Mirrors {
			mirrors[host] = append(mirrors[host], source.Mirror{Host: mirror.Host, Prefix: mirror.Prefix, Credentials: sourceCredentials(mirror.Credentials)})
		}
	}
	client := source.NewClient(distribution.Options{
		Roots: s.roots, MaxWait: maxWait,
		PlainHTTP: func(host string) bool { return registries.Hosts[host].PlainHTTP },
	})
	client.Mirrors = mirrors
	// A loopback host that has settings but no mirror is contacted, since it may be a sidecar of the Job.
	client.NodeLocal = func(host string) bool {
		registry, listed := registries.Hosts[host]
		return source.IsNodeLocal(host) && (!listed || len(registry.Mirrors) > 0)
	}
	return client
}

func sourceCredentials(credentials []work.Credential) []distribution.Credential {
	converted := make([]distribution.Credential, len(credentials))
	for i, credential := range credentials {
		converted[i] = distribution.Credential{Username: credential.Username, Password: credential.Password}
	}
	return converted
}

// WithCredentials calls do with an image's credentials and the Job's cloud identity. If none has access, the error says what to do.
func WithCredentials[T any](ctx context.Context, s *Session, registries work.Registries, ref imageref.Ref, ordered []work.Credential, do func([]distribution.Credential) (T, error)) (T, error) {
	credentials := sourceCredentials(ordered)
	var identityErr error
	if registries.CloudIdentity {
		var own []distribution.Credential
		own, identityErr = cloud.Credentials(ctx, s.cloudTransport, ref)
		credentials = append(credentials, own...)
	}
	result, err := do(credentials)
	switch {
	case fault.ReasonOf(err) != distribution.Unauthorized:
	case identityErr != nil:
		err = distribution.Unauthorized.Errorf("the registry refuses access, and the Job's cloud identity failed: %w", identityErr)
	case len(credentials) == 0:
		err = fmt.Errorf("%w; no pull secret matches it: if nodes pull with an identity of their own, set the ImageStore's imagePullSecrets or cloudIdentity", err)
	}
	return result, err
}

// maxPausedCredentials limits the entries of a Pause, which leaves most of a report to the result. Further
// credentials meet the rate limit again in a later Job.
const maxPausedCredentials = 16

// AddPause returns a Job's pause, which may be nil, with an image's credentials added if the error says that its
// registry has limited their rate. All images of a Job are of one registry.
func AddPause(pause *work.Pause, ref imageref.Ref, loginID string, err error) *work.Pause {
	until, paused := distribution.PausedUntil(err)
	if !paused {
		return pause
	}
	pause = cmp.Or(pause, &work.Pause{Host: ref.Host, Logins: map[string]int{}})
	login := cmp.Or(loginID, work.Anonymous)
	seconds := max(int(time.Until(until).Seconds())+1, 1)
	if earlier, listed := pause.Logins[login]; listed || len(pause.Logins) < maxPausedCredentials {
		pause.Logins[login] = max(earlier, seconds)
		pause.Seconds = max(pause.Seconds, seconds)
	}
	return pause
}
