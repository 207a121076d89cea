package dockerconfig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker-credential-helpers/credentials"
	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	// helperTimeout leaves time to type a keyring's passphrase.
	helperTimeout = 2 * time.Minute
	// renewAfter keeps a long run going with a cloud's helper, whose tokens expire.
	renewAfter = 10 * time.Minute
	// tokenUser in place of a user's name marks the secret as an identity token.
	tokenUser = "<token>"
)

// helpers runs credential helpers, and remembers their answers and failures.
type helpers struct {
	answers sync.Map // question → *answer
}

type question struct{ helper, server string }

type answer struct {
	mutex      sync.Mutex
	given      time.Time
	credential authn.AuthConfig
	err        error
}

// get asks the helper if it has not been asked yet, or if its credential is old.
func (a *answer) get(ctx context.Context, q question) (authn.AuthConfig, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.given.IsZero() || a.credential != (authn.AuthConfig{}) && time.Since(a.given) > renewAfter {
		a.credential, a.err = ask(ctx, "docker-credential-"+q.helper, q.server)
		a.given = time.Now()
	}
	return a.credential, a.err
}

// get returns the helper's credential for the first of the servers that it knows, or else none.
// An error completes "a credential helper that".
func (h *helpers) get(ctx context.Context, helper string, servers []string) (authn.AuthConfig, error) {
	for _, server := range servers {
		q := question{helper, server}
		known, _ := h.answers.LoadOrStore(q, &answer{})
		credential, err := known.(*answer).get(ctx, q)
		if err != nil || credential != (authn.AuthConfig{}) {
			return credential, err
		}
	}
	return authn.AuthConfig{}, nil
}

// ask runs the helper itself, because Docker's client cannot be cancelled and puts a helper's output into its errors.
func ask(ctx context.Context, program, server string) (authn.AuthConfig, error) {
	defer waiting.Begin(ctx, "the credential helper %q", program)()
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, credentials.ActionGet)
	cmd.Stdin = strings.NewReader(server)
	cmd.WaitDelay = time.Second // an agent that the helper starts may keep its output open
	output, err := cmd.Output()
	var reply credentials.Credentials
	switch failed := err != nil && !errors.Is(err, exec.ErrWaitDelay); {
	case errors.Is(err, exec.ErrNotFound):
		return authn.AuthConfig{}, fmt.Errorf("is not installed: %q is not on PATH", program)
	case failed && ctx.Err() != nil:
		return authn.AuthConfig{}, fmt.Errorf("did not answer in time: %q was stopped", program)
	case failed && credentials.IsErrCredentialsNotFoundMessage(string(output)):
		return authn.AuthConfig{}, nil
	case failed:
		return authn.AuthConfig{}, fmt.Errorf("failed (%w): to see why, run echo %s | %s get", err, server, program)
	case json.Unmarshal(output, &reply) != nil:
		return authn.AuthConfig{}, fmt.Errorf("gave no JSON: to see its answer, run echo %s | %s get", server, program)
	case reply.Username == tokenUser:
		return authn.AuthConfig{IdentityToken: reply.Secret}, nil
	}
	return authn.AuthConfig{Username: reply.Username, Password: reply.Secret}, nil
}
