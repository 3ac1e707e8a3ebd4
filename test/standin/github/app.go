package github

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const installationID = "99"

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func (s *Server) asApp(serve func(*http.Request) (int, any)) func(*http.Request) (int, any) {
	return func(r *http.Request) (int, any) {
		now := time.Now().Add(s.clockOffset)
		var claims jwt.RegisteredClaims
		_, err := jwt.ParseWithClaims(bearer(r), &claims, func(*jwt.Token) (any, error) { return &appKey().PublicKey, nil },
			jwt.WithValidMethods([]string{"RS256"}), jwt.WithIssuer(AppID), jwt.WithIssuedAt(), jwt.WithExpirationRequired(),
			jwt.WithTimeFunc(func() time.Time { return now }))
		if err != nil || claims.ExpiresAt.After(now.Add(10*time.Minute)) {
			return http.StatusUnauthorized, "A JSON web token could not be decoded"
		}
		return serve(r)
	}
}

func (s *Server) accessToken(r *http.Request) (int, any) {
	if r.PathValue("id") != installationID {
		return http.StatusNotFound, "Not Found"
	}
	var limits struct{ Permissions map[string]string }
	_ = json.NewDecoder(r.Body).Decode(&limits) // The body is optional.
	token := "ghs_" + strings.Repeat(rand.Text()+".", 19)
	s.tokens[token] = ""
	for permission := range limits.Permissions {
		s.tokens[token] = permission
	}
	return http.StatusCreated, object{"token": token, "expires_at": time.Now().Add(time.Hour)}
}

// refusal returns the status for a request that lacks the permission, or zero.
func (s *Server) refusal(r *http.Request, permission string) (int, string) {
	held, isInstallation := s.tokens[bearer(r)]
	switch {
	case bearer(r) == PowerlessToken:
		return http.StatusNotFound, "Not Found"
	case bearer(r) != PersonalToken && !isInstallation:
		return http.StatusUnauthorized, "Bad credentials"
	case held != "" && held != permission:
		return http.StatusForbidden, "Resource not accessible by integration"
	}
	return 0, ""
}
