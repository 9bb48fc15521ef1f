//! Proxies, operators and limits that the manager meets outside the lab.
