# shellcheck shell=bash
# Certificates from the one CA that each lab makes for itself.

# new_certificate PREFIX COMMON_NAME OPTION...: writes PREFIX.crt and PREFIX.key.
new_certificate() {
  local output
  output=$(openssl req -config /dev/null -x509 -days 30 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -keyout "$1.key" -out "$1.crt" -subj "/CN=$2" "${@:3}" 2>&1) || die "$output"
}

# issue_certificate PREFIX COMMON_NAME serverAuth|clientAuth [ALTERNATIVE_NAMES]
issue_certificate() {
  new_certificate "$1" "$2" -CA "$LAB_DIR/pki/ca.crt" -CAkey "$LAB_DIR/pki/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "extendedKeyUsage=$3" ${4:+-addext "subjectAltName=$4"}
}
