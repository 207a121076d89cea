package registry

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/crypto/bcrypt"
)

// passwords is one version of an htpasswd file.
type passwords struct {
	hashes map[string][]byte
	// decoy is checked for an unknown user, so that the time taken does not tell who exists.
	decoy []byte
	// bcryptLock limits password guessing to one core, and lets parallel first requests share one bcrypt.
	bcryptLock chan struct{}
	// verified maps a user to the last password that matched, hashed with salt.
	verified sync.Map
	salt     []byte
}

func parsePasswords(files [][]byte) (*passwords, error) {
	p := &passwords{hashes: map[string][]byte{}, bcryptLock: make(chan struct{}, 1), salt: []byte(rand.Text())}
	for i, line := range strings.Split(string(files[0]), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		user, hash, _ := strings.Cut(line, ":")
		if _, err := bcrypt.Cost([]byte(hash)); err != nil || user == "" {
			return nil, fmt.Errorf("line %d is not a user and a bcrypt hash: make it with `htpasswd -B`", i+1)
		}
		p.hashes[user] = []byte(hash)
		p.decoy = []byte(hash)
	}
	if len(p.hashes) == 0 {
		return nil, errors.New("it names no user: add one with `htpasswd -B`")
	}
	return p, nil
}

func (p *passwords) match(ctx context.Context, user, password string) bool {
	mac := hmac.New(sha256.New, p.salt)
	mac.Write([]byte(password))
	sum := mac.Sum(nil)
	if p.remembers(user, sum) {
		return true
	}
	select {
	case p.bcryptLock <- struct{}{}:
		defer func() { <-p.bcryptLock }()
	case <-ctx.Done():
		return false
	}
	if p.remembers(user, sum) {
		return true
	}
	hash, known := p.hashes[user]
	if !known {
		hash = p.decoy
	}
	if bcrypt.CompareHashAndPassword(hash, []byte(password)) != nil || !known {
		return false
	}
	p.verified.Store(user, sum)
	return true
}

func (p *passwords) remembers(user string, sum []byte) bool {
	verified, found := p.verified.Load(user)
	return found && hmac.Equal(verified.([]byte), sum)
}
